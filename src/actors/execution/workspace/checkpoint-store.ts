import { type CheckpointInfo, LIMITS, PREVIOUS_CHECKPOINT } from "../../../contract/index.ts";
import type { Database } from "../../../runtime/database.ts";
import { createInputError } from "../../../runtime/refusal.ts";
import { type Archive, type Backup, type Checkpoint, getArchives } from "../state/checkpoint.ts";
import type { StateStore } from "../state/state-store.ts";
import { defineCursor } from "../storage/cursor.ts";
import type { ObjectStore } from "../storage/object-store.ts";
import { parseWorkspaceId } from "./workspace-id.ts";

type Row = { name: string | null; tree: string; backup: string; reason: string; created_at: number };

/** The workspace id in the row of a template that the sandbox started from, or has packed. */
const SOURCE_ID = "seed";
/** The id of the backup that the key was forked from. */
const FORKED_FROM = defineCursor<string>("forkedFrom");
const LATEST = "tree = ?1 AND name IS NULL AND kept_until IS NULL AND NOT is_autosave";
const AUTOSAVE = "tree = ?1 AND is_autosave";
const PREVIOUS = "tree = ?1 AND kept_until IS NOT NULL";

function parseCheckpointRow({ name, tree: workspaceId, backup, reason, created_at }: Row): Checkpoint {
  return {
    ...(name !== null && { name }),
    workspaceId,
    backup: JSON.parse(backup),
    reason,
    createdAt: created_at,
  };
}

export function toCheckpointInfo({ workspaceId, backup, ...rest }: Checkpoint): CheckpointInfo {
  const { size, base, treeBytes } = backup;
  return {
    ...rest,
    sizeBytes: size + (base?.size ?? 0),
    ...(base && { layerBytes: size }),
    ...(treeBytes !== undefined && { treeBytes }),
    ...parseWorkspaceId(workspaceId),
  };
}

/**
 * Keeps the promise that checkpointed work is never lost. A checkpoint is removed only when its caller replaces or
 * deletes it, and an archive only after the commit that removed the last checkpoint to use it.
 */
export class CheckpointStore {
  readonly #db: Database;
  readonly #store: StateStore;
  readonly #objects: ObjectStore;

  constructor(db: Database, store: StateStore, objects: ObjectStore) {
    this.#db = db;
    this.#store = store;
    this.#objects = objects;
  }

  /** The named ones and each workspace's latest, newest first. */
  listCurrent(): Checkpoint[] {
    return this.#select("kept_until IS NULL AND NOT is_autosave AND tree != ? ORDER BY seq DESC", SOURCE_ID);
  }

  list(): CheckpointInfo[] {
    return this.listCurrent().map(toCheckpointInfo);
  }

  findLatest(workspaceId: string): Checkpoint | undefined {
    return this.#select(LATEST, workspaceId)[0];
  }

  /** It is newer than the workspace's latest checkpoint, and is neither listed nor a fallback. */
  findAutosave(workspaceId: string): Checkpoint | undefined {
    return this.#select(AUTOSAVE, workspaceId)[0];
  }

  /** What a boot of the workspace restores. */
  findNewest(workspaceId: string): Checkpoint | undefined {
    return this.findAutosave(workspaceId) ?? this.findLatest(workspaceId);
  }

  setAutosave(workspaceId: string, backup: Backup | undefined): void {
    const replaced = this.#delete(AUTOSAVE, workspaceId);
    if (backup)
      this.#insert({ workspaceId, backup, reason: "autosave", createdAt: Date.now() }, { isAutosave: true });
    this.#discardUnused(replaced);
  }

  deleteAutosaves(): void {
    if (this.#select("is_autosave").length > 0) this.#discardUnused(this.#delete("is_autosave = ?", 1));
  }

  findPrevious(workspaceId: string): Checkpoint | undefined {
    return this.#select(PREVIOUS, workspaceId)[0];
  }

  /** Given a `workspaceId`, `PREVIOUS_CHECKPOINT` names the one before its latest. */
  requireNamed(name: string, workspaceId?: string): Checkpoint {
    const found =
      this.#select("name = ?", name)[0] ??
      (name === PREVIOUS_CHECKPOINT && workspaceId && this.findPrevious(workspaceId));
    if (!found) throw createInputError("not-found", `checkpoint "${name}" not found for this key`);
    return found;
  }

  requireCapacity(name: string): void {
    const otherCount = this.#db.read("SELECT 1 FROM checkpoints WHERE name != ?", name).length;
    if (otherCount >= LIMITS.namedCheckpointsPerKey)
      throw createInputError(
        "limit-exceeded",
        `this key has ${otherCount} named checkpoints; delete one first`,
      );
  }

  /** Makes it the latest of its workspace, and gives it its name if it has one. The one before stays, as a fallback. */
  add(checkpoint: Checkpoint): void {
    const { name, workspaceId, backup } = checkpoint;
    const keptUntil = Date.now() + LIMITS.previousCheckpointMs;
    const latest = this.findLatest(workspaceId);
    const replaced =
      latest && latest.backup.id !== backup.id
        ? this.#delete(PREVIOUS, workspaceId)
        : this.#delete(LATEST, workspaceId);
    this.#db.write(`UPDATE checkpoints SET kept_until = ?2 WHERE ${LATEST}`, workspaceId, keptUntil);
    this.#store.scheduleCleanup(keptUntil);
    this.#insert({ ...checkpoint, name: undefined });
    if (name !== undefined) {
      replaced.push(...this.#delete("name = ?", name));
      this.#insert(checkpoint);
    }
    replaced.push(...this.#delete(AUTOSAVE, workspaceId));
    this.#discardUnused([...replaced, ...this.#delete(LATEST, SOURCE_ID)]);
  }

  get forkedFrom(): string | undefined {
    return FORKED_FROM.read(this.#db);
  }

  addFork(checkpoint: Checkpoint): void {
    this.add(checkpoint);
    FORKED_FROM.write(this.#db, checkpoint.backup.id);
  }

  get hasSource(): boolean {
    return this.findSourceBackup() !== undefined;
  }

  findSourceBackup(): Backup | undefined {
    return this.findLatest(SOURCE_ID)?.backup;
  }

  /** Refers to a template until the key's next checkpoint, which can then be a layer on the same base. */
  setSource(source: Checkpoint | undefined): void {
    const replaced = this.#delete(LATEST, SOURCE_ID);
    if (source) this.#insert({ ...source, workspaceId: SOURCE_ID });
    this.#discardUnused(replaced);
  }

  /** A checkpoint that has been restored is known to be good, so its workspace needs no fallback. */
  markRestored(checkpoint: Checkpoint, { rolledBack }: { rolledBack: boolean }): void {
    if (rolledBack) this.add({ ...checkpoint, name: undefined, createdAt: Date.now() });
    if (this.findPrevious(checkpoint.workspaceId))
      this.#discardUnused(this.#delete(PREVIOUS, checkpoint.workspaceId));
  }

  remove(name: string): boolean {
    if (this.#select("name = ?", name).length === 0) return false;
    this.#discardUnused(this.#delete("name = ?", name));
    return true;
  }

  /** Leaves only the named ones. The key can then be the target of another fork. */
  deleteUnnamed(): void {
    FORKED_FROM.write(this.#db, undefined);
    this.#discardUnused(this.#delete("name IS ?", null));
  }

  expirePrevious(): void {
    this.#discardUnused(this.#delete("kept_until <= ?", Date.now()));
  }

  /** When the next fallback expires. */
  get previousExpiresAt(): number {
    return (
      this.#db.first<{ due: number | null }>("SELECT min(kept_until) AS due FROM checkpoints")?.due ??
      Number.POSITIVE_INFINITY
    );
  }

  /** The bases that a new layer may be put on, by `baseId`. A fallback's could expire during the save. */
  listBases(): Map<string, Archive> {
    const bases = this.#select("kept_until IS NULL").map(({ backup }) => getArchives(backup)[0]);
    return new Map(bases.flatMap((base) => (base?.baseId ? [[base.baseId, base]] : [])));
  }

  /** Every object that a row refers to. */
  listObjectKeys(): string[] {
    const archives = this.#select("TRUE").flatMap(({ backup }) => getArchives(backup));
    return archives.map((archive) => this.getObjectKey(archive));
  }

  /** Where `DirectoryBackup` keeps it. */
  getObjectKey({ id, prefix = this.#objects.checkpointPrefix }: Archive): string {
    return `${prefix}${id}.tar.zst`;
  }

  #select(condition: string, ...values: string[]): Checkpoint[] {
    return this.#db
      .read<Row>(`SELECT * FROM checkpoints WHERE ${condition}`, ...values)
      .map(parseCheckpointRow);
  }

  #insert({ name, workspaceId, backup, reason, createdAt }: Checkpoint, { isAutosave = false } = {}): void {
    this.#db.write(
      "INSERT INTO checkpoints (name, tree, backup, reason, created_at, is_autosave) VALUES (?, ?, ?, ?, ?, ?)",
      name ?? null,
      workspaceId,
      JSON.stringify(backup),
      reason,
      createdAt,
      Number(isAutosave),
    );
  }

  #delete(condition: string, value: string | number | null): Checkpoint[] {
    return this.#db
      .write<Row>(`DELETE FROM checkpoints WHERE ${condition} RETURNING *`, value)
      .map(parseCheckpointRow);
  }

  #discardUnused(deleted: Checkpoint[]): void {
    for (const archive of deleted.flatMap(({ backup }) => getArchives(backup))) {
      if (this.#select("? IN (backup ->> 'id', backup ->> '$.base.id') LIMIT 1", archive.id).length === 0)
        this.#objects.discard(this.getObjectKey(archive));
    }
  }
}
