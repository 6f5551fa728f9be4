import { posix } from "node:path";
import { ARTIFACTS_DIR } from "../../../../containers/paths.ts";
import { type CallReply, MAX_BUNDLE_BYTES, MAX_BUNDLE_FILES } from "../../../../containers/protocol.ts";
import { type Artifact, LIMITS } from "../../../contract/index.ts";
import type { Database } from "../../../runtime/database.ts";
import { createInputError } from "../../../runtime/refusal.ts";
import { MINUTE_MS, sleep } from "../../../runtime/time.ts";
import type { SandboxContainer } from "../container/container.ts";
import { type BundleStream, SupervisorError } from "../container/supervisor.ts";
import type { StateStore } from "../state/state-store.ts";
import { defineCursor } from "../storage/cursor.ts";
import type { ObjectStore } from "../storage/object-store.ts";
import { ArtifactObjects } from "./artifact-objects.ts";

/** A Worker may have six connections waiting at once, and each upload holds two. */
const PARALLEL_UPLOADS = 3;
/** Uploads that may fail, and be tried again, before the rest are skipped. */
const MAX_FAILURES = 5;
const RETRY_DELAY_MS = 100;
/** A listing can take tens of thousands of system calls, and without it no artifact is stored. */
const LISTING_TIMEOUT_MS = MINUTE_MS;
/** A larger file has an object of its own. */
const MAX_BUNDLED_FILE_BYTES = 1024 * 1024;
/** How many files the last upload did not store. */
const SKIPPED_COUNT = defineCursor<number>("skippedArtifacts");

type Dependencies = { db: Database; store: StateStore; container: SandboxContainer; objects: ObjectStore };
type Row = { size: number; object: string; object_offset: number };
type ArtifactFile = CallReply<"artifacts">["files"][number];

/** As it is stored: relative to `/artifacts`, which itself is the empty path. */
function toStoredPath(path: string): string {
  return posix.relative(ARTIFACTS_DIR, posix.resolve(ARTIFACTS_DIR, path));
}

/** Groups `files` by the object that will hold them. Bundles are first, since they store the most files in a given time. */
function groupFiles(files: ArtifactFile[]): ArtifactFile[][] {
  const bundles: ArtifactFile[][] = [];
  const largeFiles: ArtifactFile[][] = [];
  let bundleBytes = 0;
  for (const file of files) {
    const bundle = bundles.at(-1);
    if (file.size > MAX_BUNDLED_FILE_BYTES) {
      largeFiles.push([file]);
    } else if (bundle && bundle.length < MAX_BUNDLE_FILES && bundleBytes + file.size <= MAX_BUNDLE_BYTES) {
      bundle.push(file);
      bundleBytes += file.size;
    } else {
      bundles.push([file]);
      bundleBytes = file.size;
    }
  }
  return [...bundles, ...largeFiles];
}

/** Copies of the files in `/artifacts`. One stays until it is deleted, or a file of the same path replaces it. */
export class Artifacts {
  readonly #deps: Dependencies;
  readonly #artifactObjects: ArtifactObjects;

  constructor(deps: Dependencies) {
    this.#deps = deps;
    this.#artifactObjects = new ArtifactObjects(deps);
  }

  /**
   * Stores the files that are new or changed. Whatever ends it, those that were not stored are counted.
   * Returns false if another attempt could store more.
   */
  async upload(signal: AbortSignal): Promise<boolean> {
    const { db } = this.#deps;
    const { supervisor } = this.#deps.container;
    const listing = await supervisor
      .call("artifacts", {}, { timeoutMs: LISTING_TIMEOUT_MS, signal })
      .catch(() => undefined);
    const { files, skipped } = listing ?? { files: [], skipped: 1 };
    const stored = new Map(
      db
        .read<{ path: string; stamp: string }>("SELECT path, stamp FROM artifacts")
        .map(({ path, stamp }) => [path, stamp]),
    );
    const added = files.filter(({ path }) => !stored.has(path));
    const availableCount = Math.max(0, LIMITS.artifacts - stored.size);
    const changed = [
      ...added.slice(0, availableCount),
      ...files.filter(({ path, stamp }) => stored.has(path) && stored.get(path) !== stamp),
    ];
    const queue = supervisor.isCurrent ? groupFiles(changed) : changed.map((file) => [file]);
    let remainingCount = skipped + Math.max(0, added.length - availableCount) + changed.length;
    let failureCount = 0;
    const runWorker = async (): Promise<void> => {
      for (
        let group = queue.shift();
        group && failureCount < MAX_FAILURES && !signal.aborted;
        group = queue.shift()
      ) {
        try {
          const storedCount = await this.#uploadGroup(group, signal);
          remainingCount -= storedCount;
        } catch {
          queue.push(group);
          await sleep(RETRY_DELAY_MS * ++failureCount);
        }
      }
    };
    const recordSkipped = (): void => SKIPPED_COUNT.write(db, remainingCount || undefined);
    signal.addEventListener("abort", recordSkipped);
    await Promise.all(Array.from({ length: PARALLEL_UPLOADS }, runWorker));
    signal.removeEventListener("abort", recordSkipped);
    if (!signal.aborted) recordSkipped();
    return listing !== undefined && failureCount < MAX_FAILURES && !signal.aborted;
  }

  get skippedCount(): number {
    return SKIPPED_COUNT.read(this.#deps.db) ?? 0;
  }

  list(): { artifacts: Artifact[]; skipped: number } {
    const query = "SELECT path, size, stored_at AS storedAt FROM artifacts ORDER BY path";
    return { artifacts: this.#deps.db.read<Artifact>(query), skipped: this.skippedCount };
  }

  async read(path: string): Promise<{ stream: ReadableStream<Uint8Array>; size: number }> {
    const row = this.#findRow(toStoredPath(path));
    if (!row)
      throw createInputError(
        "not-found",
        `path "${path}" names no stored artifact; files are stored at a checkpoint or a stop`,
      );
    const { object, object_offset: offset, size } = row;
    if (size === 0) return { stream: new Blob([]).stream(), size };
    try {
      return { stream: await this.#deps.objects.get(object, { offset, length: size }), size };
    } catch (error) {
      // A compaction or a replacement may have deleted the object during the request.
      if (this.#findRow(toStoredPath(path))?.object === object) throw error;
      return this.read(path);
    }
  }

  /** Whether `compact` has work to do. */
  get needsCompaction(): boolean {
    return this.#artifactObjects.hasSparseBundles;
  }

  compact(): Promise<void> {
    return this.#artifactObjects.compact();
  }

  listObjectKeys(): string[] {
    return this.#deps.db
      .read<Pick<Row, "object">>("SELECT DISTINCT object FROM artifacts")
      .map(({ object }) => object);
  }

  /** Returns how many were at the path or below it. */
  delete(path: string): number {
    const { db } = this.#deps;
    const stored = toStoredPath(path);
    if (`${stored}/`.startsWith("../"))
      throw createInputError("not-found", `path "${path}" is not in ${ARTIFACTS_DIR}`);
    // "0" is the character after "/".
    const matching = "FROM artifacts WHERE ?1 = '' OR path = ?1 OR (path > ?1 || '/' AND path < ?1 || '0')";
    const rows = db.read<Pick<Row, "object">>(`SELECT object ${matching}`, stored);
    if (rows.length > 0) db.write(`DELETE ${matching}`, stored);
    this.#artifactObjects.release(rows);
    return rows.length;
  }

  /** Stores `files` in one object, and returns how many it stored. One that cannot be read must not keep the sandbox from stopping. */
  async #uploadGroup(files: ArtifactFile[], signal: AbortSignal): Promise<number> {
    const { db, objects } = this.#deps;
    const source = await this.#openGroup(files);
    const storedCount = source?.fileLengths.filter((length) => length !== null).length ?? 0;
    if (!source || storedCount === 0) return 0;
    const body = source.length > 0 ? source.stream : new Blob([]);
    const object = await objects.add("files", body, source.length, signal);
    const replaced: Row[] = [];
    let offset = 0;
    for (const [index, { path, stamp }] of files.entries()) {
      const size = source.fileLengths[index];
      if (typeof size !== "number") continue;
      const previous = this.#findRow(path);
      if (previous) replaced.push(previous);
      const values = [path, size, stamp, object, Date.now(), offset, source.length];
      db.write("INSERT OR REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?, ?, ?)", ...values);
      offset += size;
    }
    this.#artifactObjects.release(replaced);
    return storedCount;
  }

  /** Returns undefined for a single file that cannot be read. */
  async #openGroup(files: ArtifactFile[]): Promise<BundleStream | undefined> {
    const { supervisor } = this.#deps.container;
    const ranges = files.map(({ path, size }) => ({ path: `${ARTIFACTS_DIR}/${path}`, length: size }));
    const [range] = ranges;
    if (!range || ranges.length > 1) return supervisor.openBundle({ files: ranges });
    const source = await supervisor.openStream("file", { ...range, offset: 0 }).catch((error: unknown) => {
      if (!(error instanceof SupervisorError)) throw error;
    });
    return source ? { ...source, fileLengths: [source.length] } : undefined;
  }

  #findRow(path: string): Row | undefined {
    return this.#deps.db.first<Row>("SELECT size, object, object_offset FROM artifacts WHERE path = ?", path);
  }
}
