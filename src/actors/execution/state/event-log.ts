import type { EventDetail, SubstrateEvent } from "../../../contract/index.ts";
import { HISTORY_ROWS } from "../../../contract/inspection.ts";
import type { Env } from "../../../env.ts";
import type { Database } from "../../../runtime/database.ts";
import { Publisher } from "../../feed/publisher.ts";
import { getLease } from "./state.ts";
import type { StateStore } from "./state-store.ts";

/** Sends an execution's events to the feed, and keeps its latest boots, stops and checkpoints. */
export class EventLog {
  readonly publisher: Publisher;
  readonly #db: Database;
  readonly #store: StateStore;

  constructor(env: Env, ctx: DurableObjectState, db: Database, store: StateStore) {
    this.#db = db;
    this.#store = store;
    this.publisher = new Publisher(env, ctx, () => this.subject);
  }

  /** The fields that identify the execution in every event and span. */
  get subject(): Pick<SubstrateEvent, "pool" | "consumer" | "key"> {
    const state = this.#store.existing;
    return state ? { pool: getLease(state)?.pool, consumer: state.owner.consumer, key: state.owner.key } : {};
  }

  publish(detail: EventDetail, { skipHistory = false } = {}): void {
    if (!this.#store.existing) return;
    const event: SubstrateEvent = { ...detail, at: Date.now(), ...this.subject };
    this.publisher.publish(event);
    if (skipHistory || (event.type !== "boot" && event.type !== "checkpoint")) return;
    this.#db.write("INSERT INTO history (event) VALUES (?)", JSON.stringify(event));
    this.#db.write("DELETE FROM history WHERE seq <= last_insert_rowid() - ?", HISTORY_ROWS);
  }

  listHistory(): SubstrateEvent[] {
    return this.#db
      .read<{ event: string }>("SELECT event FROM history ORDER BY seq DESC")
      .map(({ event }) => JSON.parse(event));
  }
}
