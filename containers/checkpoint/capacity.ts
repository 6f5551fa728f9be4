import { statfsSync } from "node:fs";
import { JOB_ROOT_DIR } from "../paths.ts";
import { Entry } from "./entry.ts";

/** For a restore's staging directories, and the pipes of the first jobs. */
const RESERVED_INODES = 64;

/** An amount of disk: what entries use after a restore, or what a new container has available. */
export type DiskUsage = { bytes: number; inodes: number };

/** Call at container start. A file system that allocates inodes on demand, such as btrfs, reports a total of 0. */
export function measureAvailableInodes(): number {
  const { files, ffree } = statfsSync(JOB_ROOT_DIR);
  return files === 0 ? Number.POSITIVE_INFINITY : Math.max(ffree - RESERVED_INODES, 0);
}

/** Counts a file once, however many of its hard links are in `entries`. */
export function sumUsage(entries: Entry[]): DiskUsage {
  const countedInodes = new Set<number>();
  const usage = { bytes: 0, inodes: 0 };
  for (const { inode, hasHardLinks, bytes } of entries) {
    if (hasHardLinks && countedInodes.has(inode)) continue;
    if (hasHardLinks) countedInodes.add(inode);
    usage.bytes = Math.min(usage.bytes + bytes, Number.MAX_SAFE_INTEGER);
    usage.inodes++;
  }
  return usage;
}

/** Returns `entries` as a base restores them: the shim fills holes. */
export function fillHoles(entries: Entry[]): Entry[] {
  return entries.map((entry) =>
    entry.holeBytes > 0 ? new Entry({ ...entry, bytes: entry.bytes + entry.holeBytes, holeBytes: 0 }) : entry,
  );
}

export function measureFreeBytes(): number {
  const { bavail, bsize } = statfsSync(JOB_ROOT_DIR);
  return bavail * bsize;
}

export function isWithinCapacity(usage: DiskUsage, capacity: DiskUsage): boolean {
  return usage.bytes <= capacity.bytes && usage.inodes <= capacity.inodes;
}

export function describeExcess(usage: DiskUsage, capacity: DiskUsage): string {
  const subject = "a restore of the sandbox's files would take";
  return usage.bytes > capacity.bytes
    ? `${subject} ${usage.bytes} bytes, and a new sandbox has ${capacity.bytes} available`
    : `${subject} ${usage.inodes} inodes, and a new sandbox has ${capacity.inodes} available`;
}
