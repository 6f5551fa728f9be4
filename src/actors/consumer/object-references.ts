import type { Database } from "../../runtime/database.ts";
import { DAY_MS } from "../../runtime/time.ts";

/** How long the epoch of a key with no references is retained. No message is in flight for this long. */
const EPOCH_RETENTION_MS = DAY_MS;

/** All the shared objects that one key references. It replaces the key's previous declaration. */
export type Declaration = {
  /** Increases with each of the key's declarations, so that a delayed one is ignored. */
  epoch: number;
  /** Objects that the key wrote and has never released, which therefore exist. */
  own: string[];
  /** Objects that the key did not write. Each reference is added only if the object is still referenced. */
  borrowed: string[];
  /** Objects that the key has released, including any that were never declared. */
  released: string[];
};

/**
 * `missing` lists the `borrowed` objects that are no longer referenced. `outdatedBy` is the epoch that a declaration
 * must exceed.
 */
export type DeclarationResult = { missing: string[] } | { outdatedBy: number };

/**
 * Tracks which keys and templates reference each shared object in R2. An object becomes garbage in the commit that
 * removes its last reference, and can never be referenced again.
 */
export class ObjectReferences {
  readonly #db: Database;

  constructor(db: Database) {
    this.#db = db;
  }

  declare(holder: string, { epoch, own, borrowed, released }: Declaration, now: number): DeclarationResult {
    const latest = this.#db.first<{ epoch: number }>("SELECT epoch FROM epochs WHERE holder = ?", holder);
    if (latest && latest.epoch >= epoch) return { outdatedBy: latest.epoch };
    const available = new Set(this.filterReferenced(borrowed));
    const objects = [...own, ...available];
    this.#db.write("DELETE FROM epochs WHERE kept_until < ?", now);
    const expiresAt = objects.length === 0 ? now + EPOCH_RETENTION_MS : null;
    this.#db.write("INSERT OR REPLACE INTO epochs VALUES (?, ?, ?)", holder, epoch, expiresAt);
    this.setReferences(holder, objects);
    this.#markGarbageIfUnreferenced(released);
    return { missing: borrowed.filter((object) => !available.has(object)) };
  }

  /** Replaces the references of `holder`. Every element of `objects` must be known to exist. */
  setReferences(holder: string, objects: string[]): void {
    const previous = this.#db.write<{ object: string }>(
      "DELETE FROM holds WHERE holder = ? RETURNING object",
      holder,
    );
    this.#db.write("INSERT INTO holds SELECT ?, value FROM json_each(?)", holder, JSON.stringify(objects));
    this.#markGarbageIfUnreferenced(previous.map(({ object }) => object));
  }

  /** Returns those of `objects` that have at least one reference. */
  filterReferenced(objects: string[]): string[] {
    return objects.filter((object) => this.#db.first("SELECT 1 FROM holds WHERE object = ? LIMIT 1", object));
  }

  listGarbage(limit: number): string[] {
    return this.#db
      .read<{ object: string }>("SELECT object FROM garbage LIMIT ?", limit)
      .map(({ object }) => object);
  }

  markDeleted(objects: string[]): void {
    this.#db.write(
      "DELETE FROM garbage WHERE object IN (SELECT value FROM json_each(?))",
      JSON.stringify(objects),
    );
  }

  #markGarbageIfUnreferenced(objects: string[]): void {
    this.#db.write(
      `INSERT OR IGNORE INTO garbage SELECT value FROM json_each(?)
         WHERE NOT EXISTS (SELECT 1 FROM holds WHERE object = value)`,
      JSON.stringify(objects),
    );
  }
}
