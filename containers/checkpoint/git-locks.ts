import { existsSync, lstatSync } from "node:fs";
import { withWorkingDirectory } from "./file-system.ts";
import { filterPathsBySuffix, type Records } from "./scan.ts";
import { encodePath, type Path, splitPath } from "./tree-path.ts";

const LOCK_SUFFIXES = [".lock", "/gc.pid", "/packed-refs.new"];
/** Relative to a git directory. The names are explicit, because a bare repository can contain work trees. */
const LOCK_PATH =
  /^(worktrees\/[^/]+\/)?(gc\.pid|packed-refs\.new|([A-Z_]+|index(\.stash\.\d+)?|next-index-\d+|config(\.worktree)?|packed-refs|shallow|gc\.(pid|log)|(refs|reftable|logs|objects|info|sequencer|rebase-merge|rebase-apply)\/.+)\.lock)$/s;

function isGitDirectory(path: Path): boolean {
  return ["HEAD", "objects", "refs"].every((name) => existsSync(encodePath(`${path}/${name}`)));
}

function isGitLock(path: Path): boolean {
  for (let [directory] = splitPath(path); directory; [directory] = splitPath(directory))
    if (LOCK_PATH.test(path.slice(directory.length + 1)) && isGitDirectory(directory))
      return lstatSync(encodePath(path)).isFile();
  return false;
}

/** Finds the lock files that git held during the save. No process survives a restore, so all of them are stale. */
export function findGitLocks(root: string, listing: Records[]): Path[] {
  return withWorkingDirectory(root, () => filterPathsBySuffix(listing, ...LOCK_SUFFIXES).filter(isGitLock));
}
