import { existsSync, lstatSync, mkdirSync, realpathSync, renameSync } from "node:fs";
import { copyHomes, listHomeMounts } from "../job-namespace/homes.ts";
import {
  HOME_DIRECTORIES,
  JOB_ROOT_DIR,
  STAGED_BASE_DIR,
  SUPERVISOR_DIR,
  USER_DIRECTORIES,
  WORKSPACE_DIR,
} from "../paths.ts";
import { ensureDirectory, removeAll } from "./file-system.ts";

/** The saved system files are left here. */
export const INCOMING_DIR = `${SUPERVISOR_DIR}/incoming`;
const OUTGOING_DIR = `${SUPERVISOR_DIR}/outgoing`;

function moveIfExists(from: string, to: string): void {
  if (lstatSync(from, { throwIfNoEntry: false })) renameSync(from, to);
}

/** A mount moves with its mount point, so it would otherwise be removed with the old home directory. */
function moveHomeMounts(root: string): void {
  for (const path of listHomeMounts()) {
    const mountPoint = JOB_ROOT_DIR + path;
    if (!existsSync(mountPoint) || realpathSync(mountPoint) !== mountPoint) continue;
    let directory = root;
    for (const name of path.split("/").slice(1, -1)) {
      directory += `/${name}`;
      ensureDirectory(directory);
    }
    moveIfExists(root + path, `${OUTGOING_DIR}/${encodeURIComponent(path)}`);
    renameSync(mountPoint, root + path);
  }
}

/**
 * Moves the `staged` workspace and home directories into `JOB_ROOT_DIR`. No job process may be running. Unless `staged`
 * is "tree", the home directories are reset to the image's, so that no file of one workspace remains in another.
 */
export async function swapDirectories(staged: "tree" | "workspace" | "nothing"): Promise<void> {
  mkdirSync(OUTGOING_DIR);
  if (staged === "tree") renameSync(STAGED_BASE_DIR, INCOMING_DIR);
  else copyHomes(INCOMING_DIR);
  if (staged === "workspace") renameSync(STAGED_BASE_DIR, INCOMING_DIR + WORKSPACE_DIR);
  moveHomeMounts(INCOMING_DIR);
  for (const name of staged === "nothing" ? HOME_DIRECTORIES : USER_DIRECTORIES) {
    moveIfExists(`${JOB_ROOT_DIR}/${name}`, `${OUTGOING_DIR}/${name}`);
    moveIfExists(`${INCOMING_DIR}/${name}`, `${JOB_ROOT_DIR}/${name}`);
  }
  // A save cannot recreate a removed workspace on a full disk.
  if (!lstatSync(JOB_ROOT_DIR + WORKSPACE_DIR, { throwIfNoEntry: false }))
    mkdirSync(JOB_ROOT_DIR + WORKSPACE_DIR);
  await removeAll([OUTGOING_DIR]);
}
