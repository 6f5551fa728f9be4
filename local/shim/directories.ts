import { lstatSync, readFileSync, realpathSync } from "node:fs";
import { constants } from "node:os";
import { createFileError } from "./frames.ts";

/** A symbolic link is not followed. */
export function requireDirectory(path: string): void {
  if (!lstatSync(path).isDirectory())
    throw createFileError(constants.errno.ENOTDIR, `Not a directory: ${path}`);
}

/** A restore cannot replace a mount point, or a directory that contains one. */
export function requireReplaceable(path: string): void {
  requireDirectory(path);
  const escaped = realpathSync(path).replace(
    /[ \t\n\\]/g,
    (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`,
  );
  const mounts = readFileSync("/proc/self/mountinfo", "utf8").split("\n");
  if (mounts.some((line) => `${line.split(" ")[4]}/`.startsWith(`${escaped}/`)))
    throw createFileError(constants.errno.EBUSY, `Device or resource busy: ${path}`);
}
