import type { Database } from "../../../runtime/database.ts";
import { createUnavailableError } from "../../../runtime/refusal.ts";
import { callActor } from "../../../runtime/retry.ts";
import type { Remote } from "../../addresses.ts";
import type { ConsumerApi, Declaration } from "../../consumer/api.ts";
import type { StateStore } from "../state/state-store.ts";
import { defineCursor } from "./cursor.ts";

/** The number of the last declaration. */
const REFERENCE_EPOCH = defineCursor<number>("referenceEpoch");

type Dependencies = { db: Database; store: StateStore; getConsumer: () => Remote<ConsumerApi> };

/** `own` and `borrowed` are references. A `released` one becomes `gone` once the consumer's actor has recorded that. */
type Row = { object: string; state: "own" | "borrowed" | "released" | "gone" };

/**
 * The objects that this key shares with other keys or templates. It never deletes one: it declares those that it refers to, and
 * its consumer's actor deletes those with no reference. Each step is stored before it is declared.
 */
export class SharedObjects {
  readonly #deps: Dependencies;
  /** References being added. They are stored as `released`, so that a restart releases them. */
  readonly #pendingReferences = new Set<string[]>();

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  get hasUndeclared(): boolean {
    return this.#deps.db.first("SELECT 1 FROM shared_objects WHERE state = 'released'") !== undefined;
  }

  /** Lets other keys refer to objects that this key refers to. */
  async share(objects: string[], signal?: AbortSignal): Promise<void> {
    for (const object of objects)
      this.#deps.db.write("INSERT OR IGNORE INTO shared_objects VALUES (?, 'own')", object);
    await this.#declare(signal);
  }

  /** Calls `onReferenced` in the commit that adds the references. Returns false, and adds none, if one is gone. */
  async addReference(objects: string[], onReferenced: () => void, signal: AbortSignal): Promise<boolean> {
    const { db, store } = this.#deps;
    const setState = (state: Row["state"]): void => {
      for (const object of objects)
        db.write(
          `INSERT INTO shared_objects VALUES (?1, ?2)
             ON CONFLICT DO UPDATE SET state = ?2 WHERE state IN ('released', 'gone')`,
          object,
          state,
        );
    };
    setState("released");
    store.scheduleCleanup();
    this.#pendingReferences.add(objects);
    try {
      const missing = await this.#declare(signal);
      if (objects.some((object) => missing.includes(object))) return false;
      setState("borrowed");
      onReferenced();
      return true;
    } finally {
      this.#pendingReferences.delete(objects);
    }
  }

  /** Returns false for an object that was never shared, which is the key's own to delete. */
  release(object: string): boolean {
    const released = "UPDATE shared_objects SET state = 'released' WHERE object = ? RETURNING 1";
    return this.#deps.db.write(released, object).length > 0;
  }

  async declareReleased(): Promise<void> {
    if (this.hasUndeclared) await this.#declare();
  }

  /** For a key that is being erased. */
  async releaseAll(): Promise<void> {
    const { db } = this.#deps;
    if (REFERENCE_EPOCH.read(db) === undefined) return;
    db.write("UPDATE shared_objects SET state = 'released' WHERE state != 'gone'");
    await this.#declare(undefined, { erasing: true });
  }

  /** Those that a key or a template refers to. This key may have shared them before it was last erased. */
  async filterReferenced(objects: string[]): Promise<string[]> {
    return objects.length === 0 ? [] : callActor(() => this.#deps.getConsumer().filterReferenced(objects));
  }

  /** Returns the referenced objects of other keys that are gone. An erasure's declaration is the last, so it has the highest epoch. */
  async #declare(signal?: AbortSignal, { erasing = false } = {}): Promise<string[]> {
    const { db, store, getConsumer } = this.#deps;
    for (let outdatedBy = 0; ;) {
      const { owner, pendingAction } = store.state;
      if (pendingAction.kind === "erase" && !erasing)
        throw createUnavailableError("busy", `key "${owner.key}" is being destroyed`);
      const declaration = this.#createDeclaration(
        Math.max(REFERENCE_EPOCH.read(db) ?? 0, outdatedBy) + 1,
        erasing,
      );
      REFERENCE_EPOCH.write(db, declaration.epoch);
      const declared = await callActor(() => getConsumer().declare(owner.id, declaration), signal);
      if ("outdatedBy" in declared) {
        ({ outdatedBy } = declared);
        continue;
      }
      if (REFERENCE_EPOCH.read(db) === declaration.epoch)
        for (const object of declaration.released)
          db.write("UPDATE shared_objects SET state = 'gone' WHERE object = ?", object);
      return declared.missing;
    }
  }

  #createDeclaration(epoch: number, erasing: boolean): Declaration {
    const pending = new Set(erasing ? [] : [...this.#pendingReferences].flat());
    const declaration: Declaration = { epoch, own: [], borrowed: [], released: [] };
    const rows = this.#deps.db.read<Row & { state: Exclude<Row["state"], "gone"> }>(
      "SELECT * FROM shared_objects WHERE state IN ('own', 'borrowed', 'released')",
    );
    for (const { object, state } of rows)
      declaration[state === "released" && pending.has(object) ? "borrowed" : state].push(object);
    return declaration;
  }
}
