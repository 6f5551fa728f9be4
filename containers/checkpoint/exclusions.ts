import { isUtf8 } from "node:buffer";
import type { Entry } from "./entry.ts";
import { MAX_BASE_PATH_BYTES } from "./scan.ts";
import { type Path, toAbsolutePath } from "./tree-path.ts";

// Selects the entries that a base excludes, as gitignore patterns for `DirectoryBackup`.

/** All patterns are passed to the shim in one argument, which Linux limits to 128 KiB. */
const MAX_SPARSE_PATH_TOTAL_BYTES = 8 * 1024;

/** `patterns` match exactly the `excluded` entries, or their ancestors. */
export type Exclusion = { patterns: string[]; included: Entry[]; excluded: Entry[] };

function getDepth(path: Path): number {
  return path.split("/").length;
}

function partitionEntries(
  entries: Entry[],
  patterns: string[],
  isExcluded: (path: Path) => boolean,
): Exclusion {
  const { included = [], excluded = [] } = Object.groupBy(entries, ({ path }) =>
    isExcluded(path) ? "excluded" : "included",
  );
  return { patterns, included, excluded };
}

/**
 * Excludes from `entries` what the shim cannot read, or returns undefined if it can read all of `listedEntries`. The
 * shim stats an entry before it applies the patterns, so the parent of a long path has to be excluded. One pattern does
 * that for every such path, by depth.
 */
export function excludeDeepEntries(entries: Entry[], listedEntries: Entry[]): Exclusion | undefined {
  const longEntries = listedEntries.filter(({ path }) => path.length > MAX_BASE_PATH_BYTES);
  if (longEntries.length === 0) return undefined;
  const depth = longEntries.reduce((min, { path }) => Math.min(min, getDepth(path) - 1), Infinity);
  const exclusion = partitionEntries(entries, ["/*".repeat(depth)], (path) => getDepth(path) >= depth);
  return exclusion.excluded.length > 0 ? exclusion : undefined;
}

/** Returns a latin1 pattern. `?` replaces each byte that a pattern, which is one trimmed line of UTF-8, cannot contain. */
function createPattern(path: Path): string {
  const bytes = Buffer.from(path, "latin1");
  const isText = isUtf8(bytes) && !/\p{White_Space}$/u.test(bytes.toString());
  return path.replace(/[^\w./-]/g, (char) => {
    if (char >= "\x80") return isText ? char : "?";
    return char < " " ? "?" : `\\${char}`;
  });
}

/** With `isPrefix`, the last name of each path stands for all names that begin with it. */
export function excludePaths(entries: Entry[], paths: readonly Path[], isPrefix = false): Exclusion {
  if (paths.length === 0) return { patterns: [], included: entries, excluded: [] };
  const patterns = paths.map((path) => createPattern(path) + (isPrefix ? "*" : ""));
  const sources = patterns.map((pattern) =>
    pattern.replace(/\\.|[*?.]/g, (token) => ({ "*": "[^/]*", "?": "[^/]", ".": "\\." })[token] ?? token),
  );
  const matcher = new RegExp(`^(?:${sources.join("|")})(?:/|$)`);
  return partitionEntries(entries, patterns.map(toAbsolutePath), (path) => matcher.test(path));
}

/** Excludes as many sparse files as the patterns have room for, those with the largest holes first. */
export function excludeSparseFiles(entries: Entry[]): Exclusion {
  let totalBytes = 0;
  const paths = entries
    .filter(({ holeBytes }) => holeBytes > 0)
    .sort((a, b) => b.holeBytes - a.holeBytes)
    .map(({ path }) => path)
    .filter(({ length }) => {
      totalBytes += length;
      return totalBytes <= MAX_SPARSE_PATH_TOTAL_BYTES;
    });
  return excludePaths(entries, paths);
}
