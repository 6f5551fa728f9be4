import { LIMITS, type TemplateInfo } from "../../contract/index.ts";
import { Alarm } from "../../runtime/alarm.ts";
import { Database, type DatabaseStorage } from "../../runtime/database.ts";
import { deleteObjects, KEYS_PER_DELETE } from "../../runtime/r2.ts";
import { createInputError, createUnavailableError } from "../../runtime/refusal.ts";
import { MINUTE_MS } from "../../runtime/time.ts";
import type { SharedCheckpoint } from "../execution/api.ts";
import { type Declaration, type DeclarationResult, ObjectReferences } from "./object-references.ts";

const MIGRATIONS = [
  `CREATE TABLE templates (name TEXT PRIMARY KEY, info TEXT NOT NULL, shared TEXT NOT NULL) WITHOUT ROWID;
   CREATE TABLE holds (holder TEXT, object TEXT, PRIMARY KEY (holder, object)) WITHOUT ROWID;
   CREATE INDEX holds_by_object ON holds (object);
   CREATE TABLE epochs (holder TEXT PRIMARY KEY, epoch INTEGER NOT NULL, kept_until INTEGER) WITHOUT ROWID;
   CREATE INDEX epochs_by_age ON epochs (kept_until);
   CREATE TABLE garbage (object TEXT PRIMARY KEY) WITHOUT ROWID;`,
];

const RETRY_DELAY_MS = MINUTE_MS;

export type Template = { info: TemplateInfo; shared: SharedCheckpoint };

/** A key's holder id is its sandbox id, which contains no space, so the two cannot collide. */
function getTemplateHolderId(name: string): string {
  return `template ${name}`;
}

/** Orders two saves by `sequence`, or by `createdAt` if their sequences are equal or either has none. */
function isNewer(info: TemplateInfo, other: TemplateInfo): boolean {
  if (info.sequence === undefined || other.sequence === undefined || info.sequence === other.sequence)
    return info.createdAt > other.createdAt;
  return info.sequence > other.sequence;
}

/** The storage that a consumer's keys share: templates, and the R2 objects that more than one key may reference. */
export class SharedStorage {
  readonly #db: Database;
  readonly #references: ObjectReferences;
  readonly #alarm: Alarm;
  readonly #bucket: R2Bucket;

  constructor(storage: DatabaseStorage & Pick<DurableObjectStorage, "setAlarm">, bucket: R2Bucket) {
    this.#db = new Database(storage, "shared", MIGRATIONS);
    this.#references = new ObjectReferences(this.#db);
    this.#alarm = new Alarm(storage);
    this.#bucket = bucket;
  }

  declare(id: string, declaration: Declaration): DeclarationResult {
    const result = this.#references.declare(id, declaration, Date.now());
    this.#scheduleCollection();
    return result;
  }

  filterReferenced(objects: string[]): string[] {
    return this.#references.filterReferenced(objects);
  }

  /** Of two saves with the same name, the newer is retained, regardless of arrival order. */
  saveTemplate({ info, shared }: Template): { supersededBy?: TemplateInfo } {
    const { name } = info;
    const current = this.findTemplate(name)?.info;
    if (current && isNewer(current, info)) return { supersededBy: current };
    const otherCount = this.#db.read("SELECT 1 FROM templates WHERE name != ?", name).length;
    if (otherCount >= LIMITS.templatesPerConsumer)
      throw createInputError(
        "limit-exceeded",
        `cannot save template "${name}": this consumer has ${otherCount} templates, and LIMITS.templatesPerConsumer is ${LIMITS.templatesPerConsumer}; delete one first`,
      );
    if (this.#references.filterReferenced(shared.objects).length < shared.objects.length)
      throw createUnavailableError(
        "cancelled",
        `the key's checkpoint was deleted before it was saved as template "${name}"`,
      );
    this.#db.write(
      "INSERT OR REPLACE INTO templates VALUES (?, ?, ?)",
      name,
      JSON.stringify(info),
      JSON.stringify(shared),
    );
    this.#references.setReferences(getTemplateHolderId(name), shared.objects);
    this.#scheduleCollection();
    return {};
  }

  findTemplate(name: string): Template | undefined {
    const row = this.#db.first<{ info: string; shared: string }>(
      "SELECT info, shared FROM templates WHERE name = ?",
      name,
    );
    return row && { info: JSON.parse(row.info), shared: JSON.parse(row.shared) };
  }

  listTemplates(): TemplateInfo[] {
    return this.#db
      .read<{ info: string }>("SELECT info FROM templates ORDER BY name")
      .map(({ info }) => JSON.parse(info));
  }

  deleteTemplate(name: string): boolean {
    if (!this.findTemplate(name)) return false;
    this.#db.write("DELETE FROM templates WHERE name = ?", name);
    this.#references.setReferences(getTemplateHolderId(name), []);
    this.#scheduleCollection();
    return true;
  }

  /** The alarm handler. The retry is scheduled first, so a failure or a restart only delays the deletion. */
  async collectGarbage(): Promise<void> {
    this.#alarm.markFired();
    const objects = this.#references.listGarbage(KEYS_PER_DELETE);
    if (objects.length === 0) return;
    this.#alarm.scheduleAlarm(Date.now() + RETRY_DELAY_MS);
    await deleteObjects(this.#bucket, objects);
    this.#references.markDeleted(objects);
    this.#scheduleCollection();
  }

  #scheduleCollection(): void {
    if (this.#references.listGarbage(1).length > 0) this.#alarm.scheduleAlarm(Date.now());
  }
}
