import { USER_DIRECTORIES } from "../paths.ts";
import { type DiskUsage, sumUsage } from "./capacity.ts";
import type { Entry } from "./entry.ts";
import { type Exclusion, excludePaths } from "./exclusions.ts";
import { joinPath, type Path } from "./tree-path.ts";

// Selects what a stop that cannot wait omits from a tree that is too large to restore.

/** These bound the size of the patterns. */
const MAX_PATTERNS = 32;
const MAX_EXCLUDED_PATH_BYTES = 1024;
const PREFIX_LENGTHS = [255, 32, 16, 8, 6, 4, 3, 2, 1];

type Size = [path: Path, size: number];
type Candidate = { paths: Path[]; isPrefix?: boolean };

/** Yields each set of the largest of `sizes` whose total reaches `excess`, the smallest set first. */
function* listLargest(sizes: Iterable<Size>, excess: number): Generator<Path[]> {
  const largest = [...sizes]
    .filter(([path]) => path.length <= MAX_EXCLUDED_PATH_BYTES)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_PATTERNS);
  let total = 0;
  for (const [index, [, size]] of largest.entries()) {
    total += size;
    if (total >= excess) yield largest.slice(0, index + 1).map(([path]) => path);
  }
}

/** Yields the largest files, then ever larger directories, then ever larger groups of names in a top-level directory. */
function* listCandidates(
  entries: Entry[],
  getSize: (entry: Entry) => number,
  excess: number,
): Generator<Candidate> {
  const files = entries
    .filter(({ type }) => type === "file")
    .map((entry): Size => [entry.path, getSize(entry)]);
  for (const paths of listLargest(files, excess)) yield { paths };

  const totals = new Map<Path, number>();
  const getTotal = (entry: Entry): number => getSize(entry) + (totals.get(entry.path) ?? 0);
  const largestChildren = new Map<Path, { path: Path; total: number }>();
  for (const entry of entries.toReversed()) {
    const total = getTotal(entry);
    totals.set(entry.directory, total + (totals.get(entry.directory) ?? 0));
    if (entry.type === "directory" && total > (largestChildren.get(entry.directory)?.total ?? 0))
      largestChildren.set(entry.directory, { path: entry.path, total });
  }
  const directories: Path[] = [];
  for (let child = largestChildren.get(""); child; child = largestChildren.get(child.path))
    if (child.total >= excess && child.path.length <= MAX_EXCLUDED_PATH_BYTES) directories.push(child.path);
  for (const directory of directories.reverse())
    if (!USER_DIRECTORIES.includes(directory)) yield { paths: [directory] };

  const children = entries.filter(({ directory }) => USER_DIRECTORIES.includes(directory));
  for (const length of PREFIX_LENGTHS) {
    const groups = new Map<Path, number>();
    for (const entry of children) {
      const prefix = joinPath(entry.directory, entry.name.slice(0, length));
      groups.set(prefix, getTotal(entry) + (groups.get(prefix) ?? 0));
    }
    for (const paths of listLargest(groups, excess)) yield { paths, isPrefix: true };
  }
}

/**
 * Excludes few entries, so that the rest of `entries` is within `capacity` and `fits`. It selects from `changedEntries`
 * if possible, because the others were in an earlier checkpoint. Returns undefined if nothing suffices.
 */
export function excludeLargestEntries(
  entries: Entry[],
  changedEntries: Entry[],
  capacity: DiskUsage,
  fits: (included: Entry[]) => boolean,
): Exclusion | undefined {
  const usage = sumUsage(entries);
  const unit = usage.bytes <= capacity.bytes && usage.inodes > capacity.inodes ? "inodes" : "bytes";
  const getSize = ({ bytes }: Entry): number => (unit === "bytes" ? bytes : 1);
  for (const candidates of new Set([changedEntries, entries]))
    for (const { paths, isPrefix } of listCandidates(candidates, getSize, usage[unit] - capacity[unit])) {
      const exclusion = excludePaths(entries, paths, isPrefix);
      if (fits(exclusion.included)) return exclusion;
    }
  return undefined;
}
