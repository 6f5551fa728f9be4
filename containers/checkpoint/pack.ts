import { mkdirSync } from "node:fs";
import { BASE_COPY_DIR, JOB_ROOT_DIR } from "../paths.ts";
import {
  type DiskUsage,
  describeExcess,
  fillHoles,
  isWithinCapacity,
  measureFreeBytes,
  sumUsage,
} from "./capacity.ts";
import type { Entry } from "./entry.ts";
import { type Exclusion, excludeDeepEntries, excludePaths, excludeSparseFiles } from "./exclusions.ts";
import { removeRecursively } from "./file-system.ts";
import { excludeLargestEntries } from "./largest-entries.ts";
import { clearLayer, listRetainedNames, writeLayer } from "./layer.ts";
import { findChangedEntries, type Manifest, recordManifest } from "./manifest.ts";
import { detectUntrackedWrites } from "./open-files.ts";
import { UNSAVED_PATHS } from "./scope.ts";
import type { SystemIndex } from "./system/system-files.ts";
import { copyPaths } from "./tar.ts";
import type { Path } from "./tree-path.ts";
import { filterEntriesWithXattrs } from "./xattrs.ts";

// Divides a tree between a base, which the shim reads in place, and a layer, which holds whatever the base does not.

/** A new base is written once a layer would add, or leave unused, more than this fraction of the old base. */
const MAX_LAYER_RATIO = 0.25;

export type Base = { id: string; bytes: number; manifest: Manifest };

/** The files of one save. */
export type Tree = {
  /** What the checkpoint is to hold. */
  entries: Entry[];
  /** Copies of the image's files, which a base may contain and its layer then deletes. */
  pristine: Entry[];
  /** Everything in the listing, including what is omitted. */
  listed: Entry[];
  /** The gitignore patterns of the omitted entries. */
  patterns: string[];
  system: SystemIndex;
  capacity: DiskUsage;
  findOverlay(path: Path): Path | undefined;
  /** Reports entries that the checkpoint cannot hold, or throws. */
  omit(entries: Entry[], cause: string): void;
};

/** What the shim reads for a base, and the patterns that exclude the rest. */
type BaseContents = Omit<Exclusion, "excluded">;

/** `layerBytes` is absent if there is no layer. A new base has `exclusion`, whose `included` entries it contains. */
export type Packed = { base: Base; bytes: number; layerBytes?: number; exclusion?: BaseContents };

/** The shim fills holes, and drops FIFOs, setuid and setgid bits and extended attributes. */
function isLayerOnly({ type, hasSetIdBits, holeBytes }: Entry): boolean {
  return type === "fifo" || hasSetIdBits || holeBytes > 0;
}

/** Returns the layer's size, or undefined if there is no space to write it, or would be none to restore it. */
async function packLayer(
  { entries, system, capacity }: Tree,
  base: Base,
  changed: Entry[],
): Promise<number | undefined> {
  // A restore needs space for the base, the layer's archive and its extracted files.
  const extractedBytes = sumUsage(changed).bytes;
  const maxArchiveBytes = capacity.bytes - base.bytes - extractedBytes;
  if (extractedBytes > maxArchiveBytes) return undefined;
  const index = { baseBytes: base.bytes, retainedNames: listRetainedNames(entries, changed), system };
  const archiveBytes = await writeLayer(index, changed).catch(console.error);
  if (archiveBytes && archiveBytes <= maxArchiveBytes) return archiveBytes;
  clearLayer();
  return undefined;
}

/** Omits the largest entries, if `tree` exceeds its capacity. Entries that are not in `oldBase` go first. */
export async function fitToCapacity(tree: Tree, oldBase: Base | undefined): Promise<Tree> {
  const { entries, pristine } = tree;
  const overhead = sumUsage(pristine);
  const capacity = {
    bytes: tree.capacity.bytes - overhead.bytes,
    inodes: tree.capacity.inodes - overhead.inodes,
  };
  // A restore copies each file of an overlay before it deletes the staged one.
  const measure = (included: Entry[]): DiskUsage => {
    const { bytes, inodes } = sumUsage(included);
    const copyBytes = included.reduce(
      (max, entry) => (entry.bytes > max && tree.findOverlay(entry.path) ? entry.bytes : max),
      0,
    );
    return { bytes: bytes + copyBytes, inodes };
  };
  const fits = (included: Entry[]): boolean => isWithinCapacity(measure(included), capacity);
  if (fits(entries)) return tree;
  const changed = oldBase ? await findChangedEntries(oldBase.manifest, entries) : entries;
  const largest = excludeLargestEntries(entries, changed, capacity, fits);
  const cause = describeExcess(measure(entries), capacity);
  if (!largest) throw new Error(cause);
  tree.omit(largest.excluded, cause);
  return { ...tree, entries: largest.included, patterns: [...tree.patterns, ...largest.patterns] };
}

/** Returns undefined if `tree` needs a new base. */
export async function packOnBase(tree: Tree, base: Base): Promise<Packed | undefined> {
  const changed = await findChangedEntries(base.manifest, tree.entries);
  const { bytes } = sumUsage(tree.entries);
  const addedBytes = sumUsage(changed.filter((entry) => !isLayerOnly(entry))).bytes;
  const unusedBytes = base.bytes - sumUsage(tree.pristine).bytes - (bytes - addedBytes);
  if (Math.max(addedBytes, unusedBytes) > MAX_LAYER_RATIO * base.bytes) return undefined;
  const layerBytes = await packLayer(tree, base, changed);
  return layerBytes ? { base, bytes, layerBytes } : undefined;
}

/** Applies `exclusions` in turn to what the shim would read. It always excludes a top-level entry that has no change. */
function selectBaseContents(
  { entries, pristine, patterns }: Tree,
  ...exclusions: ((entries: Entry[]) => Exclusion | undefined)[]
): BaseContents {
  const unchangedPaths = pristine.filter(({ directory }) => directory === "").map(({ path }) => path);
  const unchanged = excludePaths(pristine, [...UNSAVED_PATHS, ...unchangedPaths]);
  const allPatterns = [...unchanged.patterns, ...patterns];
  let included = [...entries, ...unchanged.included];
  for (const exclude of exclusions) {
    const exclusion = exclude(included);
    if (!exclusion) continue;
    allPatterns.push(...exclusion.patterns);
    included = exclusion.included;
  }
  return { patterns: allPatterns, included };
}

/** Makes a base of `exclusion.included`, and a layer if the base is not exact. `layerOnly` are inexact in any base. */
async function packWithExclusion(
  tree: Tree,
  id: string,
  exclusion: BaseContents,
  layerOnly: Set<Entry>,
): Promise<Packed | undefined> {
  const { entries, system } = tree;
  const pristine = new Set(tree.pristine);
  const pristineParents = new Set(tree.pristine.map(({ directory }) => directory));
  const exactEntries = exclusion.included.filter(
    (entry) =>
      !layerOnly.has(entry) &&
      !pristine.has(entry) &&
      !(entry.type === "directory" && pristineParents.has(entry.path)),
  );
  const manifest = await recordManifest(exactEntries, detectUntrackedWrites());
  const base = { id, bytes: sumUsage(fillHoles(exclusion.included)).bytes, manifest };
  const packed = { base, bytes: sumUsage(entries).bytes, exclusion };
  if (exactEntries.length === entries.length && system.deletions.length + system.fingerprints.length === 0)
    return packed;
  const layerBytes = await packLayer(tree, base, await findChangedEntries(manifest, entries));
  return layerBytes ? { ...packed, layerBytes } : undefined;
}

export async function packNewBase(tree: Tree, id: string): Promise<Packed> {
  const excludeDeep = (entries: Entry[]): Exclusion | undefined => excludeDeepEntries(entries, tree.listed);
  const withXattrs = filterEntriesWithXattrs(tree.entries);
  const layerOnly = new Set([...tree.entries.filter(isLayerOnly), ...withXattrs]);
  const exclusion = selectBaseContents(tree, excludeDeep, excludeSparseFiles);
  const packed =
    (await packWithExclusion(tree, id, exclusion, layerOnly)) ??
    // This suits more sparse files than patterns can name.
    (await packWithExclusion(tree, id, { patterns: ["/*"], included: [] }, layerOnly));
  if (packed) return packed;

  // There is no space for a layer with the contents of files, so the base holds what it can of them.
  const cause = "need a layer, and the disk has no space for one";
  const files = new Set(
    [...tree.entries.filter(({ hasSetIdBits }) => hasSetIdBits), ...withXattrs].filter(
      ({ type }) => type === "file",
    ),
  );
  if (files.size > 0)
    tree.omit([...files], `their setuid bits or extended attributes ${cause}. Only their contents are saved`);
  const deep = excludeDeep(tree.entries);
  if (deep) tree.omit(deep.excluded, `entries at this depth ${cause}`);
  const reduced = await fitToCapacity(
    {
      ...tree,
      entries: fillHoles(deep?.included ?? tree.entries),
      patterns: [...tree.patterns, ...(deep?.patterns ?? [])],
    },
    undefined,
  );
  const withoutContents = new Set([...layerOnly].filter(({ type }) => type !== "file"));
  const fallback = await packWithExclusion(reduced, id, selectBaseContents(reduced), withoutContents);
  if (!fallback) throw new Error(describeExcess(sumUsage(reduced.entries), tree.capacity));
  return fallback;
}

/**
 * Copies a new base, so that jobs can run during its upload. Returns false if what is to be uploaded would take more
 * disk space than it leaves to those jobs.
 */
export async function stageUpload({ layerBytes = 0, exclusion }: Packed): Promise<boolean> {
  const copyBytes = sumUsage(exclusion?.included ?? []).bytes;
  if (layerBytes + 2 * copyBytes > measureFreeBytes()) return false;
  if (!exclusion) return true;
  try {
    mkdirSync(BASE_COPY_DIR);
    await copyPaths(
      JOB_ROOT_DIR,
      BASE_COPY_DIR,
      exclusion.included.values().map(({ path }) => path),
      ["--no-recursion"],
    );
    return true;
  } catch (error) {
    console.error(error);
    removeRecursively(BASE_COPY_DIR);
    return false;
  }
}
