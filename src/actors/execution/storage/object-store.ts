import type { Database } from "../../../runtime/database.ts";
import { deleteObjects, KEYS_PER_DELETE, R2_TIMEOUT_MS } from "../../../runtime/r2.ts";
import { MINUTE_MS, withTimeout } from "../../../runtime/time.ts";
import { TRANSFER_TIMEOUT_MS } from "../container/container.ts";
import type { StateStore } from "../state/state-store.ts";
import { defineCursor } from "./cursor.ts";
import type { SharedObjects } from "./shared-objects.ts";

/** Lets an upload that timed out complete first. */
const SWEEP_DELAY_MS = 5 * MINUTE_MS;
/** When to look for orphans: objects that an upload stored, and no row refers to. */
const SWEEP_AT = defineCursor<number>("sweepAt");
/** Set while uploads run that do not end with the container. */
const IS_UPLOADING = defineCursor<true>("isUploading");

/** The execution's own prefix in R2. No object is written twice, so R2's limit on one key never applies. */
export class ObjectStore {
  readonly #bucket: R2Bucket;
  readonly #db: Database;
  readonly #store: StateStore;
  readonly #shared: SharedObjects;
  readonly #uploading = new Set<string>();
  #sweepBlockerCount = 0;

  constructor(bucket: R2Bucket, db: Database, store: StateStore, shared: SharedObjects) {
    this.#bucket = bucket;
    this.#db = db;
    this.#store = store;
    this.#shared = shared;
  }

  get checkpointPrefix(): string {
    return `${this.#prefix}checkpoints/`;
  }

  /** Infinity if no sweep is scheduled. */
  get sweepAt(): number {
    return SWEEP_AT.read(this.#db) ?? Number.POSITIVE_INFINITY;
  }

  /** Whether R2 may have, or may yet receive, an orphan. */
  get mayHaveOrphans(): boolean {
    return Number.isFinite(this.sweepAt) || IS_UPLOADING.read(this.#db) === true;
  }

  scheduleSweep(): void {
    SWEEP_AT.write(this.#db, Date.now() + SWEEP_DELAY_MS);
    this.#store.scheduleCleanup(this.sweepAt);
  }

  /** A restart of the actor may have separated an upload from its record. */
  recover({ containerMayUpload }: { containerMayUpload: boolean }): void {
    if (containerMayUpload || IS_UPLOADING.read(this.#db)) this.scheduleSweep();
    IS_UPLOADING.write(this.#db, undefined);
  }

  /** Records that `work` is uploading, so that a restart during it schedules a sweep. */
  async trackUploads(work: () => Promise<void>): Promise<void> {
    IS_UPLOADING.write(this.#db, true);
    await work();
    IS_UPLOADING.write(this.#db, undefined);
  }

  /** Postpones sweeps while `work` runs, since it may have an archive that no row refers to yet. */
  postponeSweeps(work: () => Promise<void>): Promise<void> {
    this.#sweepBlockerCount++;
    return work().finally(() => this.#sweepBlockerCount--);
  }

  /**
   * Stores bytes under the artifact prefix, and returns the new object's key, which the caller records or discards
   * before it waits for anything else. A stream must know its length.
   */
  async add(
    directory: string,
    body: ReadableStream | Blob,
    size: number,
    signal?: AbortSignal,
  ): Promise<string> {
    const key = `${this.#prefix}artifacts/${directory}/${crypto.randomUUID()}`;
    const put = async (timeout: AbortSignal): Promise<void> => {
      const stored = await this.#bucket.put(key, body);
      if (!this.#store.existing || this.#store.state.pendingAction.kind === "erase") {
        await deleteObjects(this.#bucket, [key]);
        throw new Error("the key was destroyed during an upload");
      }
      if (stored?.size === size && !timeout.aborted) return;
      this.discard(key);
      throw new Error(`R2 stored ${stored?.size} bytes of ${size}`);
    };
    this.#uploading.add(key);
    try {
      await withTimeout(TRANSFER_TIMEOUT_MS, put, signal);
      return key;
    } catch (error) {
      if (this.#store.existing) this.scheduleSweep();
      throw error;
    } finally {
      this.#uploading.delete(key);
    }
  }

  async get(
    key: string,
    range?: { offset: number; length: number },
    signal?: AbortSignal,
  ): Promise<ReadableStream<Uint8Array>> {
    const object = await withTimeout(R2_TIMEOUT_MS, () => this.#bucket.get(key, { range }), signal);
    if (!object) throw new Error(`object "${key}" is missing from R2`);
    return object.body;
  }

  /** Marks an object for deletion, in the same commit as whatever stopped referring to it. A shared one is only released. */
  discard(key: string): void {
    this.#store.scheduleCleanup(Date.now());
    if (!this.#shared.release(key)) this.#db.write("INSERT OR IGNORE INTO garbage VALUES (?)", key);
  }

  /** Returns true if there may be more. */
  async deleteDiscarded(): Promise<boolean> {
    const keys = this.#db
      .read<{ object: string }>("SELECT object FROM garbage LIMIT ?", KEYS_PER_DELETE)
      .map(({ object }) => object);
    if (keys.length === 0) return false;
    await deleteObjects(this.#bucket, keys);
    this.#db.write(
      "DELETE FROM garbage WHERE object IN (SELECT value FROM json_each(?))",
      JSON.stringify(keys),
    );
    return true;
  }

  /** Leaves only what another key or a template refers to. Also removes objects whose rows a crash kept from being written. */
  async deleteAll(): Promise<void> {
    await this.#shared.releaseAll();
    await this.#deleteListed((keys) => keys);
  }

  /** If a sweep is due, deletes the objects that `listReferenced` omits, unless they are being uploaded or are shared. */
  async sweep(listReferenced: () => string[]): Promise<void> {
    const { sweepAt } = this;
    if (sweepAt > Date.now()) return;
    let isPostponed = false;
    let referenced = new Set<string>();
    const isOrphan = (key: string): boolean => !referenced.has(key) && !this.#uploading.has(key);
    await this.#deleteListed((keys) => {
      // A save in progress may have an archive that no row refers to yet.
      isPostponed ||= this.#store.state.phase.status === "saving" || this.#sweepBlockerCount > 0;
      if (isPostponed || !keys.some(isOrphan)) return [];
      referenced = new Set(listReferenced());
      return keys.filter(isOrphan);
    });
    if (!isPostponed && this.sweepAt === sweepAt) SWEEP_AT.write(this.#db, undefined);
  }

  async #deleteListed(select: (keys: string[]) => string[]): Promise<void> {
    let cursor: string | undefined;
    do {
      const page = await withTimeout(R2_TIMEOUT_MS, () =>
        this.#bucket.list({ prefix: this.#prefix, cursor, limit: KEYS_PER_DELETE }),
      );
      const keys = select(page.objects.map(({ key }) => key));
      const referenced = await this.#shared.filterReferenced(
        keys.filter((key) => key.startsWith(this.checkpointPrefix)),
      );
      await deleteObjects(
        this.#bucket,
        keys.filter((key) => !referenced.includes(key)),
      );
      cursor = page.truncated ? page.cursor : undefined;
    } while (cursor);
  }

  get #prefix(): string {
    return `executions/${this.#store.state.owner.id}/`;
  }
}
