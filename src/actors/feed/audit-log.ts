import type { ActionsReply } from "../../contract/feed.ts";
import { Database, type DatabaseStorage } from "../../runtime/database.ts";
import type { OperatorEvent, PageRequest } from "./api.ts";
import { FEED_LIMITS } from "./limits.ts";

const MIGRATIONS = [
  `CREATE TABLE actions (id INTEGER PRIMARY KEY, consumer TEXT, key TEXT, event TEXT NOT NULL);
   CREATE INDEX actions_by_key ON actions (consumer, key)`,
];

type Subject = { consumer: string; key: string };

/** The log of operator actions. It is separate from the journal, which ordinary events soon overwrite. */
export class AuditLog {
  readonly #db: Database;

  constructor(storage: DatabaseStorage) {
    this.#db = new Database(storage, "audit", MIGRATIONS);
  }

  add(event: OperatorEvent): void {
    const values = [event.consumer ?? null, event.key ?? null, JSON.stringify(event)];
    this.#db.write("INSERT INTO actions (consumer, key, event) VALUES (?, ?, ?)", ...values);
    this.#db.write(
      "DELETE FROM actions WHERE id <= (SELECT max(id) FROM actions) - ?",
      FEED_LIMITS.retainedActions,
    );
  }

  /** Newest first. */
  listPage({ limit, before = Number.MAX_SAFE_INTEGER }: PageRequest, subject?: Subject): ActionsReply {
    const [where, ...values] = subject
      ? ["AND consumer = ? AND key = ?", subject.consumer, subject.key]
      : [""];
    const query = `SELECT id, event FROM actions WHERE id < ? ${where} ORDER BY id DESC LIMIT ?`;
    const rows = this.#db.read<{ id: number; event: string }>(query, before, ...values, limit + 1);
    return {
      actions: rows.slice(0, limit).map(({ event }) => JSON.parse(event)),
      before: rows.length > limit ? rows[limit - 1]?.id : undefined,
    };
  }
}
