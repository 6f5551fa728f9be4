import { constants, lstatSync, readdirSync, readFileSync, statfsSync, statSync } from "node:fs";
import { JOB_ROOT_DIR } from "../paths.ts";
import { findProcesses, readProcess } from "../supervisor/process-tree.ts";
import { shellPool } from "../supervisor/shell-pool.ts";

const TMPFS_MAGIC = 0x01021994;
const SHARED_MAPPING = /^\S+ ...s \S+ \S+ (\d+)/gm;

/** Returns an empty list if `read` fails because its process has exited or its descriptor is closed. */
function ignoreExitedProcess<T>(read: () => T[]): T[] {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes((error as NodeJS.ErrnoException).code ?? "")) return [];
    throw error;
  }
}

function listWritableInodes(pid: number, onlyInProgress: boolean): number[] {
  const threads = readdirSync(`/proc/${pid}/task`);
  // A stopped thread is in no system call.
  const skipsDescriptors = onlyInProgress && threads.every((id) => readProcess(Number(id))?.state === "T");
  // If the main thread has exited, `/proc` lists the process's files only under its other threads.
  for (const thread of threads) {
    const threadDir = `/proc/${pid}/task/${thread}`;
    const [maps] = ignoreExitedProcess(() => [readFileSync(`${threadDir}/maps`, "latin1")]);
    if (!maps) continue;
    const getWritableInode = (fd: string): number[] =>
      lstatSync(fd).mode & constants.S_IWUSR ? [statSync(fd).ino] : [];
    return [
      ...maps.matchAll(SHARED_MAPPING).map(([, inode = 0]) => Number(inode)),
      ...(skipsDescriptors ? [] : readdirSync(`${threadDir}/fd`)).flatMap((fd) =>
        ignoreExitedProcess(() => getWritableInode(`${threadDir}/fd/${fd}`)),
      ),
    ];
  }
  return [];
}

/** tmpfs does not update the ctime on a write through a mapping, even a mapping that is created later. */
export function isOnTmpfs(): boolean {
  return statfsSync(JOB_ROOT_DIR).type === TMPFS_MAGIC;
}

/**
 * Returns a predicate for the inodes whose content can change without a new ctime: through a shared mapping, or by a
 * write in progress. Without `onlyInProgress`, every file that is open for writing counts.
 */
export function detectUntrackedWrites({ onlyInProgress = false } = {}): (inode: number) => boolean {
  if (isOnTmpfs()) return () => true;
  const inodes = new Set(
    findProcesses(shellPool.selectAllProcesses).flatMap(({ pid }) =>
      ignoreExitedProcess(() => listWritableInodes(pid, onlyInProgress)),
    ),
  );
  return (inode) => inodes.has(inode);
}
