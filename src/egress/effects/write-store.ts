import type { Writes } from "../../contract/index.ts";
import { Database, type DatabaseStorage } from "../../runtime/database.ts";
import type { Claim } from "./approval.ts";
import { formatEffect } from "./change.ts";

/**
 * `unanswered` counts the requests for an effect whose result is unknown. `shown` is `effect` with the job's
 * secrets masked.
 */
const MIGRATIONS = [
  `CREATE TABLE egress_writes (
     job TEXT NOT NULL, effect TEXT NOT NULL, target TEXT NOT NULL, slot TEXT,
     unanswered INTEGER NOT NULL, accepted INTEGER NOT NULL, UNIQUE (job, effect));
   CREATE TABLE egress_created_refs (repository TEXT, ref TEXT, PRIMARY KEY (repository, ref)) WITHOUT ROWID;`,
  "ALTER TABLE egress_writes ADD COLUMN shown TEXT",
];

type WriteRow = { effect: string; shown: string; target: string; slot: string | null; accepted: number };

/** Stores the confirmed and unconfirmed writes of each running command, and the refs that the key has created. */
export class WriteStore {
  readonly #db: Database;

  constructor(storage: DatabaseStorage) {
    this.#db = new Database(storage, "egress_writes", MIGRATIONS);
  }

  /** Oldest first. */
  listRows(job: string): WriteRow[] {
    return this.#db.read<WriteRow>(
      "SELECT effect, coalesce(shown, effect) AS shown, target, slot, accepted FROM egress_writes WHERE job = ? ORDER BY rowid",
      job,
    );
  }

  hasCreatedRef(repository: string, ref: string): boolean {
    return !!this.#db.first(
      "SELECT 1 FROM egress_created_refs WHERE repository = ? AND ref = ?",
      repository,
      ref,
    );
  }

  /** The actor's output gate delays the request that follows until this row is durable. */
  addClaim(job: string, claim: Claim, maskedEffect: string | undefined): void {
    this.#db.write(
      "INSERT INTO egress_writes VALUES (?, ?, ?, ?, 1, 0, ?) ON CONFLICT DO UPDATE SET unanswered = unanswered + 1",
      job,
      formatEffect(claim),
      claim.target,
      claim.slot ?? null,
      maskedEffect ?? null,
    );
  }

  /** Deletes an effect that the origin has refused every time, which frees its slot. */
  recordResult(job: string, claim: Claim, accepted: boolean): void {
    const row = [job, formatEffect(claim)];
    this.#db.write(
      "UPDATE egress_writes SET unanswered = unanswered - 1, accepted = accepted OR ? WHERE job = ? AND effect = ?",
      Number(accepted),
      ...row,
    );
    this.#db.write(
      "DELETE FROM egress_writes WHERE job = ? AND effect = ? AND unanswered = 0 AND NOT accepted",
      ...row,
    );
  }

  /** Call only for a change that the origin has accepted: a client can declare any ref as new. */
  recordRefChange(repository: string, { target, action }: Claim): void {
    if (action === "create")
      this.#db.write("INSERT OR IGNORE INTO egress_created_refs VALUES (?, ?)", repository, target);
    if (action === "delete")
      this.#db.write("DELETE FROM egress_created_refs WHERE repository = ? AND ref = ?", repository, target);
  }

  /** Call when the command's outcome is stored. */
  deleteJob(job: string): void {
    if (this.listRows(job).length > 0) this.#db.write("DELETE FROM egress_writes WHERE job = ?", job);
  }

  getWrites(job: string): Writes {
    const rows = this.listRows(job);
    const unconfirmedWrites = rows
      .filter(({ accepted }) => !accepted)
      .map(({ shown: maskedEffect }) => maskedEffect);
    return {
      writes: rows.map(({ shown: maskedEffect }) => maskedEffect),
      ...(unconfirmedWrites.length > 0 && { unconfirmedWrites }),
    };
  }

  close(): void {
    this.#db.retire();
  }
}
