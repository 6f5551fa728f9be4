import { readFileSync, writeFileSync } from "node:fs";
import { type Path, resolvePath } from "../tree-path.ts";
import { statPath } from "./image.ts";

// Jobs and new images both add records to a few files. If the image's file simply won, the accounts and packages that
// jobs installed would be on the disk but unknown.

/** A longer file is not merged. */
const MAX_DATABASE_BYTES = 32 * 1024 * 1024;

type Database = {
  separator: string;
  getKey(record: string): string;
  /** Whether a record still applies, in the restored tree at `root`. */
  isLive(record: string, root: string): boolean;
};

const ACCOUNTS: Database = {
  separator: "\n",
  getKey: (record) => record.split(":")[0] ?? "",
  isLive: () => true,
};

function getField(record: string, name: string): string {
  return new RegExp(`^${name}: ([\\w.+-]+)$`, "m").exec(record)?.[1] ?? "";
}

const PACKAGES: Database = {
  separator: "\n\n",
  getKey: (record) => `${getField(record, "Package")}:${getField(record, "Architecture")}`,
  isLive: (record, root) =>
    [getField(record, "Package"), PACKAGES.getKey(record)].some((name) =>
      statPath(root, `var/lib/dpkg/info/${name}.list`),
    ),
};

const DATABASES = new Map<Path, Database>([
  ...["passwd", "group", "shadow", "gshadow"].map((name) => [`etc/${name}`, ACCOUNTS] as const),
  ["var/lib/dpkg/status", PACKAGES],
]);

/** For each of `conflicts` that is such a file, adds the saved records that the image's file lacks. */
export function mergeDatabases(stagedDir: string, root: string, conflicts: Path[]): void {
  for (const [path, { separator, getKey, isLive }] of DATABASES) {
    const isReadable = (directory: string): boolean => {
      const stats = statPath(directory, path);
      return stats?.isFile() === true && stats.size <= MAX_DATABASE_BYTES;
    };
    if (!conflicts.includes(path) || ![root, stagedDir].every(isReadable)) continue;
    const records = new Map<string, string>();
    for (const directory of [root, stagedDir])
      for (const record of readFileSync(resolvePath(directory, path), "latin1").trimEnd().split(separator))
        if (isLive(record, root)) records.getOrInsert(getKey(record), record + separator);
    writeFileSync(resolvePath(root, path), [...records.values()].join(""), "latin1");
  }
}
