import { execFile } from "node:child_process";
import { truncate, writeFile } from "node:fs/promises";
import { promisify } from "node:util";
import type { Image } from "./image.ts";
import { requireSystemProgram } from "./programs.ts";

/** For each file system, the `mkfs` arguments that copy `root` into it, and its mount options. */
const FILE_SYSTEMS = {
  ext4: { getMkfsArgs: (root: string) => ["-m0", "-O^has_journal", "-d", root], options: "" },
  btrfs: {
    getMkfsArgs: (root: string) => ["--metadata=single", "--rootdir", root],
    options: ",compress=zstd",
  },
};

export type DiskType = keyof typeof FILE_SYSTEMS;

/**
 * Copies `root` to a file system of `diskMib`, and returns an argv prefix that mounts it at `root` for the duration of
 * one command. This needs root; other users get an empty prefix.
 */
export async function createDiskImage(
  root: string,
  { owner }: Image,
  diskMib: number | undefined,
  type: DiskType = "ext4",
): Promise<string[]> {
  if (!diskMib || !owner) return [];
  const { getMkfsArgs, options } = FILE_SYSTEMS[type];
  const disk = `${root}.disk`;
  await writeFile(disk, "");
  await truncate(disk, diskMib * 1024 * 1024);
  await promisify(execFile)(requireSystemProgram(`mkfs.${type}`), ["-q", ...getMkfsArgs(root), disk]);
  const mountThenRun = `mount -o loop,nosuid,nodev${options} "$0.disk" "$0" && rm "$0.disk" &&
    chown ${owner.uid}:${owner.gid} "$0" && exec "$@"`;
  return [requireSystemProgram("unshare"), "--mount", "/bin/sh", "-c", mountThenRun, root];
}
