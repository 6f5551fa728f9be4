import { spawn } from "node:child_process";
import { once } from "node:events";
import { statfsSync } from "node:fs";
import { text } from "node:stream/consumers";
import { LIMITS } from "../../src/contract/limits.ts";
import { MINIMAL_ENV } from "../job-namespace/job-namespace.ts";
import { JOB_ROOT_DIR } from "../paths.ts";
import { Entry, type EntryType, getStamp } from "./entry.ts";
import { UNSAVED_PATHS } from "./scope.ts";
import { type Path, splitPath } from "./tree-path.ts";

/** The longest `Path` in a checkpoint. With its leading slash, it is the longest that a job can pass to the kernel. */
export const MAX_PATH_BYTES: number = LIMITS.pathBytes - "/".length;
/** The longest `Path` in a base. Cloudflare's shim reads each entry by its absolute path. */
export const MAX_BASE_PATH_BYTES: number = MAX_PATH_BYTES - JOB_ROOT_DIR.length;

/** A shorter symlink target is stored in the inode. */
const INLINE_LINK_BYTES = 60;
/** A file is sparse if its holes have this size, or half of its size. Linkers leave smaller holes in many files. */
const MIN_HOLE_BYTES = 1024 * 1024;
const LARGE_TREE_RECORDS = 5000;
const SETUID_AND_SETGID = 0o6000;
const FORMAT = "%y %i %C@ %s %b %n %m %P\\0";
const RECORD = /^(.) (\d+) (\d+)\.(\d{9})\d* (\d+) (\d+) (\d+) (\d+) (.+)$/s;
const TYPES: Record<string, EntryType> = { f: "file", d: "directory", l: "link", p: "fifo" };

/** A batch of records from `find`, in `FORMAT`. */
export type Records = string[];

/** A substring would retain the whole batch of records that it is part of. */
function copyString(text: string): string {
  return Buffer.from(text, "latin1").toString("latin1");
}

/** By default V8 lets the heap grow to several times its live size. This costs some speed, so only a large tree sets it. */
function limitHeapGrowth(): void {
  process
    .getBuiltinModule("node:v8")
    .setFlagsFromString("--heap-growing-percent=15 --semi-space-growth-factor=1");
}

/**
 * Parses `listing`, in which each directory precedes its contents. `tick` is a result of `waitForClockTick` from before
 * the listing.
 */
export async function parseEntries(
  listing: AsyncIterable<Records> | Iterable<Records>,
  tick: bigint,
  blockBytes = statfsSync(JOB_ROOT_DIR).bsize,
): Promise<Entry[]> {
  const roundUp = (bytes: number): number => Math.ceil(bytes / blockBytes) * blockBytes;
  const entries: Entry[] = [];
  for await (const records of listing)
    for (const record of records) {
      const [, typeCode, inode = "", seconds, nanoseconds, size, sectors, linkCount, mode = "", path = ""] =
        RECORD.exec(record) ?? [];
      if (!typeCode) throw new Error(`cannot parse the find record ${JSON.stringify(record.slice(0, 200))}`);
      const type = TYPES[typeCode] ?? "special";
      const ctimeNs = `${seconds}${nanoseconds}`;
      const filledBytes = type === "link" && Number(size) < INLINE_LINK_BYTES ? 0 : roundUp(Number(size));
      const allocatedBytes = roundUp(Number(sectors) * 512);
      const isSparse =
        type === "file" && filledBytes - allocatedBytes >= Math.min(MIN_HOLE_BYTES, filledBytes / 2);
      const [directory, name] = splitPath(path);
      const previousDirectory = entries.at(-1)?.directory;
      entries.push(
        new Entry({
          directory: directory === previousDirectory ? previousDirectory : copyString(directory),
          name: copyString(name),
          type,
          inode: Number(inode),
          stamp: BigInt(ctimeNs) < tick ? getStamp(path, inode, ctimeNs) : undefined,
          hasHardLinks: type === "file" && linkCount !== "1",
          hasSetIdBits: (Number.parseInt(mode, 8) & SETUID_AND_SETGID) !== 0,
          bytes: isSparse ? allocatedBytes : filledBytes,
          holeBytes: isSparse ? filledBytes - allocatedBytes : 0,
        }),
      );
    }
  return entries;
}

export function filterPathsBySuffix(listing: Records[], ...suffixes: string[]): Path[] {
  return listing.flatMap((records) =>
    records
      .filter((record) => suffixes.some((suffix) => record.endsWith(suffix)))
      .map((record) => RECORD.exec(record)?.at(-1) ?? ""),
  );
}

function buildLongPathTest(maxBytes: number): string[] {
  return ["-path", `./${"?".repeat(maxBytes + 1)}*`];
}

/**
 * Lists `JOB_ROOT_DIR` except `skippedPaths`. `find` walks a tree faster than Node, and on another core. Throws if the
 * listing is incomplete. It omits the contents of a directory over `MAX_PATH_BYTES`, and lists a socket or an overlay's
 * whiteout only if the shim would fail on its path.
 */
export async function* listCheckpointFiles(
  skippedPaths: readonly Path[] = UNSAVED_PATHS,
): AsyncGenerator<Records> {
  const skip = skippedPaths.flatMap((path) => ["-path", `./${path}`, "-prune", "-o"]);
  const print = [
    "(",
    "-type",
    "f,d,l,p",
    "-o",
    ...buildLongPathTest(MAX_BASE_PATH_BYTES),
    ")",
    "-printf",
    FORMAT,
  ];
  const prune = ["-type", "d", ...buildLongPathTest(MAX_PATH_BYTES), "-prune"];
  const find = spawn("find", [".", "-mindepth", "1", "-ignore_readdir_race", ...skip, ...print, ...prune], {
    cwd: JOB_ROOT_DIR,
    env: MINIMAL_ENV,
  });
  const ended = Promise.all([once(find, "close"), text(find.stderr)]);
  let partial = "";
  let recordCount = 0;
  for await (const chunk of find.stdout.setEncoding("latin1")) {
    const records = (partial + chunk).split("\0");
    partial = records.pop() as string;
    if (recordCount < LARGE_TREE_RECORDS && recordCount + records.length >= LARGE_TREE_RECORDS)
      limitHeapGrowth();
    recordCount += records.length;
    yield records;
  }
  const [[code], stderr] = await ended;
  if (code !== 0)
    throw new Error(
      `cannot list the checkpoint's files: find exited with code ${code}: ${stderr.slice(0, 500)}`,
    );
}
