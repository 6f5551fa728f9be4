import { MAX_BUNDLE_BYTES } from "../../../../containers/protocol.ts";
import type { Database } from "../../../runtime/database.ts";
import { MemoryLimiter } from "../../../runtime/memory-limiter.ts";
import { R2_TIMEOUT_MS } from "../../../runtime/r2.ts";
import { getErrorMessage } from "../../../runtime/refusal.ts";
import { withTimeout } from "../../../runtime/time.ts";
import type { StateStore } from "../state/state-store.ts";
import type { ObjectStore } from "../storage/object-store.ts";

/** A compaction buffers its bundle, and executions share an isolate's memory. */
const compactionLimiter = new MemoryLimiter(2 * MAX_BUNDLE_BYTES);

type Dependencies = { db: Database; store: StateStore; objects: ObjectStore };
type Range = { path: string; offset: number; size: number };
type Usage = { liveBytes: number; objectBytes: number };

/**
 * The lifetime of the objects that hold artifacts. One is deleted with its last artifact. A bundle is sparse once
 * less than half of it is in use, and is then rewritten, so R2 holds at most twice the artifacts' size.
 */
export class ArtifactObjects {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  get hasSparseBundles(): boolean {
    return this.#deps.db.first("SELECT 1 FROM sparse_bundles LIMIT 1") !== undefined;
  }

  /** Call in the commit that deleted or replaced `rows`. */
  release(rows: readonly { object: string }[]): void {
    const { db, store, objects } = this.#deps;
    for (const object of new Set(rows.map((row) => row.object))) {
      const usage = this.#getUsage(object);
      if (!usage) {
        db.write("DELETE FROM sparse_bundles WHERE object = ?", object);
        objects.discard(object);
      } else if (2 * usage.liveBytes < usage.objectBytes) {
        db.write("INSERT OR IGNORE INTO sparse_bundles VALUES (?)", object);
        store.scheduleCleanup();
      }
    }
  }

  /** Never throws: a bundle that cannot be rewritten now stays sparse, for the next cleanup. */
  async compact(): Promise<void> {
    const { db, objects } = this.#deps;
    for (const { object } of db.read<{ object: string }>("SELECT object FROM sparse_bundles")) {
      const usage = this.#getUsage(object);
      if (!usage) continue;
      using reservation = compactionLimiter.reserve();
      if (!reservation.add(usage.objectBytes)) return;
      try {
        await objects.trackUploads(() => this.#rewriteBundle(object));
      } catch (error) {
        return console.warn(`bundle "${object}" will be compacted later:`, getErrorMessage(error));
      }
    }
  }

  async #rewriteBundle(source: string): Promise<void> {
    const { db, objects } = this.#deps;
    const read = async (): Promise<Uint8Array> => new Response(await objects.get(source)).bytes();
    const bytes = await withTimeout(R2_TIMEOUT_MS, read);
    const ranges = db.read<Range>(
      "SELECT path, object_offset AS offset, size FROM artifacts WHERE object = ?",
      source,
    );
    if (ranges.length === 0) return;
    const body = new Blob(ranges.map(({ offset, size }) => bytes.subarray(offset, offset + size)));
    const objectBytes = ranges.reduce((sum, { size }) => sum + size, 0);
    const object = await objects.add("files", body, objectBytes);
    // An artifact that was replaced or deleted during the upload no longer refers to `source`.
    const update =
      "UPDATE artifacts SET object = ?, object_offset = ?, object_size = ? WHERE path = ? AND object = ?";
    let offset = 0;
    for (const { path, size } of ranges) {
      db.write(update, object, offset, objectBytes, path, source);
      offset += size;
    }
    this.release([{ object: source }, { object }]);
  }

  /** Undefined if no artifact refers to `object`. */
  #getUsage(object: string): Usage | undefined {
    return this.#deps.db.first<Usage>(
      "SELECT sum(size) AS liveBytes, max(object_size) AS objectBytes FROM artifacts WHERE object = ? GROUP BY object",
      object,
    );
  }
}
