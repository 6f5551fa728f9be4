import { findConsumer, listReachablePools } from "../../../config/consumers.ts";
import type { SavedTemplate, TemplateOptions } from "../../../contract/index.ts";
import { createUnavailableError, Refusal } from "../../../runtime/refusal.ts";
import { callActor } from "../../../runtime/retry.ts";
import type { Checkpoint } from "../state/checkpoint.ts";
import { toCheckpointInfo } from "../workspace/checkpoint-store.ts";
import { requireLatest, shareCheckpoint } from "../workspace/forks.ts";
import type { ControllerDependencies } from "./controller.ts";
import type { ExclusiveLock } from "./scheduler.ts";

/**
 * Stores the workspace in the consumer's actor, as a base with no deleted files or credential files. A stopped sandbox
 * is booted for that, and stopped again, unless its latest checkpoint is such a base.
 */
export async function saveTemplate(
  deps: ControllerDependencies,
  lock: ExclusiveLock,
  name: string,
  options: TemplateOptions = {},
): Promise<SavedTemplate> {
  const { container, lifecycle } = deps;
  // A container of an earlier release cannot omit credential files, so it is replaced first.
  if (lifecycle.isRunning && !container.supervisor.isCurrent) {
    const { failure } = await lifecycle.drive(lock, { type: "reconcile" });
    if (failure) throw failure.refusal;
  }
  const latest = lifecycle.isRunning ? undefined : requireLatest(deps);
  if (latest?.backup.omittedCredentials) return publishTemplate(deps, lock, latest, name, options);
  try {
    if (latest) await bootCheckpoint(deps, lock, latest);
    await lifecycle.snapshot(lock);
    return await publishTemplate(deps, lock, requirePackedTemplate(deps), name, options);
  } finally {
    if (latest) await lifecycle.drive(lock, { type: "stop", reason: "template" });
  }
}

/** Boots in the image class that the checkpoint was saved in, or else in the consumer's default class. */
async function bootCheckpoint(
  { store, lifecycle }: ControllerDependencies,
  lock: ExclusiveLock,
  { workspaceId, backup }: Checkpoint,
): Promise<void> {
  const { owner } = store.state;
  store.open(owner);
  const consumer = findConsumer(owner.consumer);
  const pools = consumer ? listReachablePools(consumer) : [];
  const pool = pools.find((candidate) => candidate === backup.pool) ?? pools[0];
  if (!pool) throw new Error(`consumer "${owner.consumer}" is not declared`);
  lock.signal.throwIfAborted();
  const target = { pool, workspaceId, admission: { mode: "refuse" } } as const;
  const { failure } = await lifecycle.drive(lock, { type: "ensure", target });
  lock.signal.throwIfAborted();
  if (failure) throw failure.refusal;
}

function requirePackedTemplate({ store, checkpoints }: ControllerDependencies): Checkpoint {
  const backup = checkpoints.findSourceBackup();
  if (!backup?.omittedCredentials)
    throw createUnavailableError("checkpoint-failed", "the container stopped before the template was stored");
  return {
    workspaceId: store.state.workspace.id as string,
    backup,
    reason: "template",
    createdAt: Date.now(),
  };
}

async function publishTemplate(
  deps: ControllerDependencies,
  lock: ExclusiveLock,
  source: Checkpoint,
  name: string,
  { sequence }: TemplateOptions,
): Promise<SavedTemplate> {
  const { store, getConsumer } = deps;
  const { omittedCredentials: omitted, ...backup } = source.backup;
  const checkpoint = { ...source, backup };
  const shared = await shareCheckpoint(deps, checkpoint, lock.signal);
  const { reason: _, ...fields } = toCheckpointInfo(checkpoint);
  const info = {
    ...fields,
    name,
    key: store.state.owner.key,
    createdAt: Date.now(),
    ...(shared.head?.commit && { commit: shared.head.commit }),
    ...(sequence !== undefined && { sequence }),
  };
  const outcome = await callActor(() => getConsumer().saveTemplate({ info, shared }));
  if (!outcome.ok) throw new Refusal(outcome.refusal);
  if (outcome.supersededBy) return { template: outcome.supersededBy, superseded: true };
  return { template: info, ...(omitted?.length && { omitted }) };
}
