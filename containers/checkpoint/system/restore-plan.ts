import { CA_CERTIFICATE, NSS_STORE } from "../../paths.ts";
import { isSystemPath } from "../scope.ts";
import { isWithin, joinPath, type Path, splitPath, toTreePath } from "../tree-path.ts";
import { computeFingerprint, listNames, statPath } from "./image.ts";
import type { SystemFiles, SystemIndex } from "./system-files.ts";

/** These always come from the running image. */
const IMAGE_OWNED_PATHS = ["/etc/resolv.conf", CA_CERTIFICATE, NSS_STORE];

/** What a restore does with the saved system files. Each path stands for everything below it, except in `merged`. */
export type RestorePlan = {
  /** Directories that both sides have, parents first. They get the saved attributes. */
  merged: Path[];
  /** Saved entries that are installed. */
  installed: Path[];
  /** The image's entries that are deleted. */
  deleted: Path[];
  /** Saved entries that lose to the image's. */
  conflicts: Path[];
  /** Whether the result is the saved tree, with nothing added or skipped. */
  isExact: boolean;
  isOtherImage: boolean;
};

/**
 * Compares the saved tree at `stagedDir` with the job namespace's unchanged system files. A saved change wins, unless
 * the image has also changed that path since `index` was made, or the path is one that jobs cannot own.
 */
export async function planRestore(
  system: SystemFiles,
  stagedDir: string,
  index?: SystemIndex,
): Promise<RestorePlan> {
  const { directory: root, mounts } = system.root;
  const isOtherImage = index !== undefined && !system.adoptIndex(index);
  const oldFingerprints = new Map(index?.fingerprints);
  const deletions = Map.groupBy(index?.deletions ?? [], (path) => splitPath(path)[0]);
  const readOnlyPaths = [
    ...IMAGE_OWNED_PATHS,
    ...mounts.filter(({ readOnly }) => readOnly).map(({ path }) => path),
  ].map(toTreePath);
  const fixedPaths = [...readOnlyPaths, ...mounts.map(({ path }) => toTreePath(path))];
  const holdsFixedPath = (path: Path): boolean => fixedPaths.some((fixedPath) => isWithin(fixedPath, path));
  const hasImageChanged = async (path: Path): Promise<boolean> =>
    (await system.getImageFingerprint(path)) !== oldFingerprints.get(path);
  const plan: RestorePlan = {
    merged: [],
    installed: [],
    deleted: [],
    conflicts: [],
    isExact: true,
    isOtherImage,
  };

  function planDeletion(path: Path): void {
    if (!holdsFixedPath(path)) return void plan.deleted.push(path);
    plan.isExact = false;
    if (!readOnlyPaths.includes(path) && statPath(root, path)?.isDirectory())
      for (const name of listNames(root, path)) planDeletion(joinPath(path, name));
  }

  async function planEntry(path: Path): Promise<void> {
    const [saved, current] = [statPath(stagedDir, path), statPath(root, path)];
    if (saved?.isDirectory() && current?.isDirectory() && !readOnlyPaths.includes(path)) {
      plan.merged.push(path);
      return planDirectory(path);
    }
    if (!holdsFixedPath(path) && !(await hasImageChanged(path))) return void plan.installed.push(path);
    plan.isExact = false;
    const isDuplicate =
      !saved?.isDirectory() &&
      (await computeFingerprint(stagedDir, path)) === (await system.getImageFingerprint(path));
    if (!isDuplicate) plan.conflicts.push(path);
  }

  async function planDirectory(directory: Path): Promise<void> {
    for (const path of deletions.get(directory) ?? []) {
      if (await hasImageChanged(path)) plan.isExact = false;
      else planDeletion(path);
    }
    for (const name of listNames(stagedDir, directory))
      if (isSystemPath(joinPath(directory, name))) await planEntry(joinPath(directory, name));
  }

  await planDirectory("");
  return plan;
}
