import { cpSync, existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { SUPERVISOR_DIR } from "../../containers/paths.ts";
import { requireSystemProgram } from "./programs.ts";

/** Names in a sandbox's directory: a symlink to the image, the sandbox's changes, and the overlay's mount point. */
export const LOWER_DIR = "base";
export const UPPER_DIR = "changes";
export const MERGED_DIR = "merged";

/**
 * `SUPERVISOR_DIR` is bind-mounted from the disk, as in production: an overlay cannot hold the job namespace's
 * overlays.
 */
const MOUNT_THEN_RUN = `cd "$0" &&
  mount -t overlay -o userxattr,lowerdir=${LOWER_DIR},upperdir=${UPPER_DIR},workdir=work overlay ${MERGED_DIR} &&
  mount --bind own ${MERGED_DIR}${SUPERVISOR_DIR} && exec "$@"`;

export function prepareOverlay(root: string, base: string): void {
  for (const directory of [UPPER_DIR + SUPERVISOR_DIR, MERGED_DIR, "work", "own"])
    mkdirSync(join(root, directory), { recursive: true });
  if (existsSync(base + SUPERVISOR_DIR))
    cpSync(base + SUPERVISOR_DIR, join(root, "own"), { recursive: true });
}

/** Returns an argv prefix that mounts the overlay for the duration of one command. */
export function getOverlayPrefix(root: string): string[] {
  const userArgs = process.getuid?.() === 0 ? [] : ["--map-root-user"];
  return [requireSystemProgram("unshare"), ...userArgs, "--mount", "/bin/sh", "-c", MOUNT_THEN_RUN, root];
}
