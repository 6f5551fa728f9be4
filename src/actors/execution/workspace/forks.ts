// A fork gives one key's checkpoint to another. Both then refer to the same objects, and nothing is copied.
import { LATEST_CHECKPOINT } from "../../../contract/index.ts";
import { createInputError, createUnavailableError, type Refusal } from "../../../runtime/refusal.ts";
import { type Checkpoint, getArchives, mapArchives, type SharedCheckpoint } from "../state/checkpoint.ts";
import type { Owner } from "../state/state.ts";
import { registerKey } from "../storage/registration.ts";
import type { WorkspaceDependencies as Dependencies } from "./dependencies.ts";

/** An autosave is not a checkpoint, so a loss is reported even if one holds every change. */
export function createLossError({ store, checkpoints }: Dependencies): Refusal {
  const autosave = checkpoints.findAutosave(store.state.workspace.id as string);
  const reason = autosave
    ? `the container was lost before a checkpoint; the next boot restores the autosave of ${new Date(autosave.createdAt).toISOString()}, unless abort discards it`
    : "the container was lost before its changes were saved";
  return createUnavailableError("workspace-lost", reason);
}

/** The latest checkpoint of the workspace that the key last used, or else the fork that it has yet to boot. */
export function requireLatest(deps: Dependencies): Checkpoint {
  const { store, container, checkpoints } = deps;
  const { id, status } = store.existing?.workspace ?? {};
  if (status === "dirty" && container.running)
    throw createInputError("unsaved-changes", "key is running with unsaved changes; call checkpoint first");
  if (status === "dirty" || status === "lost") throw createLossError(deps);
  const latest = id ? checkpoints.findLatest(id) : checkpoints.listCurrent().find(({ name }) => !name);
  if (!latest) throw createInputError("not-found", "key has no checkpoint of its current workspace");
  return latest;
}

/** A checkpoint that was saved under the name `LATEST_CHECKPOINT` takes precedence. */
export function requireForkSource(deps: Dependencies, name: string): Checkpoint {
  const isNamed = deps.checkpoints.listCurrent().some((checkpoint) => checkpoint.name === name);
  return name === LATEST_CHECKPOINT && !isNamed ? requireLatest(deps) : deps.checkpoints.requireNamed(name);
}

export async function shareCheckpoint(
  { objects, shared, checkpoints, workspaces }: Dependencies,
  checkpoint: Checkpoint,
  signal?: AbortSignal,
): Promise<SharedCheckpoint> {
  const backup = mapArchives(checkpoint.backup, (archive) => ({
    ...archive,
    prefix: archive.prefix ?? objects.checkpointPrefix,
  }));
  const keys = getArchives(backup).map((archive) => checkpoints.getObjectKey(archive));
  const head = workspaces.getHead(checkpoint.workspaceId);
  await shared.share(keys, signal);
  return { tree: checkpoint.workspaceId, backup, head, objects: keys };
}

/** Makes `source` the latest checkpoint of a key that has no workspace. Idempotent. */
export async function adoptFork(
  deps: Dependencies,
  owner: Owner,
  source: SharedCheckpoint,
  signal: AbortSignal,
): Promise<void> {
  const { store, shared, checkpoints, workspaces } = deps;
  const { tree: workspaceId, backup, head, objects } = source;
  store.open(owner);
  if (checkpoints.forkedFrom === backup.id) return;
  if (store.state.workspace.status !== "none" || checkpoints.forkedFrom)
    throw createInputError("already-exists", `newKey "${owner.key}" already has a workspace`);
  await registerKey(deps, signal);
  const addCheckpoint = (): void => {
    workspaces.add(workspaceId, head);
    checkpoints.addFork({ workspaceId, backup, reason: "fork", createdAt: Date.now() });
  };
  if (!(await shared.addReference(objects, addCheckpoint, signal)))
    throw createUnavailableError("busy", "the checkpoint was replaced or deleted while it was being forked");
}
