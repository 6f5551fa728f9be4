import { isUtf8 } from "node:buffer";
import { type BigIntStats, realpathSync, statSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { LIMITS } from "../../src/contract/limits.ts";
import { isWithin } from "../checkpoint/tree-path.ts";
import { ARTIFACTS_DIR, WORKSPACE_DIR } from "../paths.ts";
import type { CallReply } from "../protocol.ts";

/**
 * The allowed symlink targets. Any other could publish a home directory's secrets, or traverse the whole file system.
 */
const ALLOWED_LINK_ROOTS = [ARTIFACTS_DIR, WORKSPACE_DIR, "/tmp"];

/** `realPath` contains no symlink. `viaLink` is true if `path` contains one. */
type ResolvedPath = { path: string; realPath: string; viaLink: boolean; parent?: ResolvedPath };

/** System calls for one entry are synchronous, because each costs less than a round trip to the thread pool. */
function tryCall<T>(call: () => T): T | undefined {
  try {
    return call();
  } catch {
    return undefined;
  }
}

function getStats(path: string): BigIntStats | undefined {
  return tryCall(() => statSync(path, { bigint: true }));
}

/** Returns undefined for a symlink that is dangling, points outside `ALLOWED_LINK_ROOTS`, or forms a cycle. */
function resolveLink(link: ResolvedPath): ResolvedPath | undefined {
  const realPath = tryCall(() => realpathSync.native(link.realPath));
  if (!realPath || !ALLOWED_LINK_ROOTS.some((directory) => isWithin(realPath, directory))) return undefined;
  for (let ancestor = link.parent; ancestor; ancestor = ancestor.parent)
    if (isWithin(ancestor.realPath, realPath)) return undefined;
  return { ...link, realPath, viaLink: link.viaLink || realPath !== link.realPath };
}

/**
 * Lists the regular files, following symlinks. `skipped` counts other types, unreadable entries and non-UTF-8 names.
 */
export async function listArtifacts(): Promise<CallReply<"artifacts">> {
  const listing: CallReply<"artifacts"> = { files: [], skipped: 0 };
  const directories: ResolvedPath[] = [];
  let pathsBytes = 0;
  let linkedEntryCount = 0;
  const countSkipped = (): undefined => void listing.skipped++;
  const addEntry = (resolved: ResolvedPath | undefined): undefined => {
    const stats = resolved && getStats(resolved.realPath);
    if (!resolved || !stats) return countSkipped();
    if (stats.isDirectory()) return void directories.push(resolved);
    pathsBytes += Buffer.byteLength(JSON.stringify(resolved.path));
    if (!stats.isFile() || stats.size > LIMITS.objectBytes || pathsBytes > LIMITS.artifactPathsBytes)
      return countSkipped();
    listing.files.push({
      path: resolved.path,
      size: Number(stats.size),
      stamp: `${stats.ino}-${stats.ctimeNs}`,
    });
  };
  if (!getStats(ARTIFACTS_DIR)?.isDirectory()) return listing;
  addEntry(resolveLink({ path: "", realPath: ARTIFACTS_DIR, viaLink: false }));
  for (const parent of directories) {
    // Symlinks can give a few directories an unbounded number of paths.
    const entries =
      parent.viaLink && linkedEntryCount > LIMITS.linkedArtifactEntries
        ? countSkipped()
        : await readdir(parent.realPath, { withFileTypes: true, encoding: "buffer" }).catch(countSkipped);
    if (parent.viaLink) linkedEntryCount += entries?.length ?? 0;
    for (const entry of entries ?? []) {
      const name = entry.name.toString();
      const resolved = {
        ...parent,
        path: join(parent.path, name),
        realPath: join(parent.realPath, name),
        parent,
      };
      if (!isUtf8(entry.name)) countSkipped();
      else if (entry.isDirectory()) directories.push(resolved);
      else if (listing.files.length >= LIMITS.artifacts || pathsBytes > LIMITS.artifactPathsBytes)
        countSkipped();
      else addEntry(entry.isSymbolicLink() ? resolveLink(resolved) : resolved);
    }
  }
  return listing;
}
