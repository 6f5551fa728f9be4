import { existsSync, lstatSync, readlinkSync } from "node:fs";
import type { Link, Mount } from "./image.ts";

/** Top-level system paths. Each is a directory, or a symlink into /usr. */
const SYSTEM_DIRECTORIES = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"].filter((path) =>
  existsSync(path),
);
const isLink = (path: string): boolean => lstatSync(path).isSymbolicLink();

export const createSamePathMount = (path: string): Mount => ({ source: path, target: path });

/** The host's programs and libraries. */
export const HOST_SYSTEM: { mounts: Mount[]; links: Link[] } = {
  mounts: SYSTEM_DIRECTORIES.filter((path) => !isLink(path)).map(createSamePathMount),
  links: SYSTEM_DIRECTORIES.filter(isLink).map((path) => ({ path, destination: readlinkSync(path) })),
};
