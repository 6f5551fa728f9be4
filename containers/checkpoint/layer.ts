import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { MINIMAL_ENV } from "../job-namespace/job-namespace.ts";
import { JOB_ROOT_DIR, LAYER_DIR, STAGED_BASE_DIR } from "../paths.ts";
import type { Entry } from "./entry.ts";
import { ensureDirectory, removeAll, withWorkingDirectory } from "./file-system.ts";
import type { SystemIndex } from "./system/system-files.ts";
import { createArchive, extractArchive } from "./tar.ts";
import { encodePath, joinPath, type Path, splitPath } from "./tree-path.ts";

// A layer is a directory of two files: a tar of the changed entries, and an index. Stored layers must stay readable, so
// the file names and the fields of `StoredLayerIndex` cannot change.

const ARCHIVE_PATH = `${LAYER_DIR}/files.tar`;
const INDEX_PATH = `${LAYER_DIR}/outline.json`;
/** The largest layer that can be written while the disk is full. */
const MAX_MEMORY_BYTES = 128 * 1024 * 1024;

/**
 * `retainedNames` maps each directory in the layer, parents first, to the names that it retains from the base. Any
 * other name is deleted. `baseBytes` is the disk usage of the base. A layer of release 0.2.0 has no `system`.
 */
export type LayerIndex = { baseBytes: number; retainedNames: Map<Path, Set<string>>; system?: SystemIndex };

type StoredLayerIndex = Omit<LayerIndex, "retainedNames"> & {
  folders: [directory: Path, retainedNames: string[]][];
};

let isInMemory = false;

export function listRetainedNames(entries: Entry[], changed: Entry[]): LayerIndex["retainedNames"] {
  const directories = changed.filter(({ type }) => type === "directory").map(({ path }) => path);
  const retainedNames = new Map(["", ...directories].map((path) => [path, new Set<string>()]));
  const replaced = new Set(changed);
  for (const entry of entries) {
    if (entry.type === "directory" || !replaced.has(entry))
      retainedNames.get(entry.directory)?.add(entry.name);
  }
  return retainedNames;
}

export function isFromBase({ retainedNames }: LayerIndex, path: Path): boolean {
  const [directory, name] = splitPath(path);
  return !retainedNames.has(path) && (retainedNames.get(directory)?.has(name) ?? true);
}

/** Leaves `LAYER_DIR` empty. */
export function clearLayer(): void {
  if (isInMemory) execFileSync("umount", ["--lazy", LAYER_DIR], { env: MINIMAL_ENV });
  isInMemory = false;
  for (const path of [ARCHIVE_PATH, INDEX_PATH]) rmSync(path, { force: true });
}

/** Writes to the disk, or else to a tmpfs. Returns the size of the layer's two files in bytes, and throws if both are full. */
export async function writeLayer(
  { retainedNames, ...fields }: LayerIndex,
  changed: Entry[],
): Promise<number> {
  const stored: StoredLayerIndex = {
    ...fields,
    folders: [...retainedNames].map(([path, names]) => [path, [...names]]),
  };
  const writeFiles = async (): Promise<number> => {
    writeFileSync(INDEX_PATH, JSON.stringify(stored));
    await createArchive(
      JOB_ROOT_DIR,
      changed.values().map(({ path }) => path),
      ARCHIVE_PATH,
    );
    return statSync(ARCHIVE_PATH).size + statSync(INDEX_PATH).size;
  };
  return writeFiles().catch(() => {
    clearLayer();
    const options = `size=${MAX_MEMORY_BYTES},mode=755`;
    execFileSync("mount", ["-t", "tmpfs", "-o", options, "tmpfs", LAYER_DIR], { env: MINIMAL_ENV });
    isInMemory = true;
    return writeFiles();
  });
}

/** Applies the layer to the staged base, which gives the saved tree. */
export async function applyLayer(): Promise<LayerIndex> {
  const { folders: directories, ...fields }: StoredLayerIndex = JSON.parse(readFileSync(INDEX_PATH, "utf8"));
  const retainedNames = new Map(directories.map(([path, names]) => [path, new Set(names)]));
  ensureDirectory(STAGED_BASE_DIR);
  const deletedPaths = withWorkingDirectory(STAGED_BASE_DIR, () =>
    [...retainedNames].flatMap(([path, names]) => {
      ensureDirectory(encodePath(path));
      return readdirSync(encodePath(path), "latin1")
        .filter((name) => !names.has(name))
        .map((name) => joinPath(path, name));
    }),
  );
  await removeAll(deletedPaths, STAGED_BASE_DIR);
  await extractArchive(STAGED_BASE_DIR, ARCHIVE_PATH);
  return { ...fields, retainedNames };
}
