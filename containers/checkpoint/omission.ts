import type { Entry } from "./entry.ts";
import { type Path, splitPath, toAbsolutePath } from "./tree-path.ts";

const MAX_LISTED_PATHS = 32;
/** How much of each end of a long path is shown. */
const AFFIX_CHARS = 64;

function formatPath(path: Path): string {
  const text = toAbsolutePath(path);
  const isShort = text.length <= 2 * AFFIX_CHARS;
  return `"${isShort ? text : `${text.slice(0, AFFIX_CHARS)}…${text.slice(-AFFIX_CHARS)}`.toWellFormed()}"`;
}

/** Names the `entries` that a checkpoint cannot hold. A directory's contents are not listed separately. */
export function describeOmission(entries: Entry[], cause: string): string {
  const paths = new Set(entries.map(({ path }) => path));
  const roots = [...paths].filter((path) => !paths.has(splitPath(path)[0]));
  const names = roots.slice(0, MAX_LISTED_PATHS).map(formatPath).join(", ");
  const remainder = roots.length > MAX_LISTED_PATHS ? ` and ${roots.length - MAX_LISTED_PATHS} more` : "";
  return `a checkpoint cannot hold ${names}${remainder}: ${cause}`;
}
