import { createUnavailableError } from "../../../runtime/refusal.ts";
import type { Backup } from "../state/checkpoint.ts";
import type { EffectResult } from "../state/events.ts";
import type { PhaseByStatus } from "../state/state.ts";
import { packWorkspace } from "./backup.ts";
import type { WorkspaceDependencies } from "./dependencies.ts";

type Dependencies = Pick<WorkspaceDependencies, "store" | "events" | "container" | "objects" | "checkpoints">;

/** Stages an autosave during a pause, and uploads it beside later calls. */
export class AutosaveWriter {
  readonly #deps: Dependencies;
  #controller: AbortController | undefined;
  #upload: Promise<void> | undefined;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  /** The effect of the `autosaving` phase. If the disk has no space for a copy, it also waits for the upload. */
  async stage(phase: PhaseByStatus<"autosaving">, lockSignal: AbortSignal): Promise<EffectResult> {
    const { store, container, objects } = this.#deps;
    const { supervisor } = container;
    const { pauseEpoch } = phase.instance;
    const { modificationCount } = store;
    const stagedAt = Date.now();
    this.#controller = new AbortController();
    const signal = AbortSignal.any([lockSignal, supervisor.stopSignal, this.#controller.signal]);
    const { processes } = await supervisor.call("pause", { paused: true, pauseEpoch }, { signal });
    const { isStaged, omission, upload } = await packWorkspace(this.#deps, phase, { stage: true }, signal);
    this.#upload = objects.postponeSweeps(async () => {
      try {
        const backup = await upload(signal);
        signal.throwIfAborted();
        this.#commit(backup, stagedAt);
        const isExact = !omission && processes === 0 && store.modificationCount === modificationCount;
        store.apply({ type: "autosaved", stagedAt, backup: isExact ? backup.id : undefined });
      } catch (error) {
        if (store.existing) objects.scheduleSweep();
        if (!signal.aborted) throw error;
      } finally {
        // If this request is lost, the next pack frees the space.
        if (isStaged) supervisor.call("unstage", { pauseEpoch }).catch(() => undefined);
      }
    });
    const settled = this.#upload.catch(() => undefined);
    if (!isStaged) await settled;
    return { type: "staged" };
  }

  /** Resolves once the upload that `stage` began is committed or cancelled, and rejects if it fails. */
  async waitForUpload(): Promise<void> {
    const upload = this.#upload;
    this.#upload = undefined;
    await upload;
  }

  /** The autosave in progress, if any, is never committed. */
  cancel(): void {
    this.#controller?.abort(createUnavailableError("cancelled", "the autosave was superseded"));
  }

  /** Cancels the autosave in progress, and deletes those that are stored. */
  discardAll(): void {
    this.cancel();
    this.#deps.checkpoints.deleteAutosaves();
  }

  #commit(backup: Backup, stagedAt: number): void {
    const { store, events, checkpoints } = this.#deps;
    const workspaceId = store.state.workspace.id as string;
    if (checkpoints.findNewest(workspaceId)?.backup.id === backup.id) return;
    checkpoints.setAutosave(workspaceId, backup);
    const saved = { reason: "autosave", sizeBytes: backup.size, durationMs: Date.now() - stagedAt };
    events.publish({ type: "checkpoint", action: "saved", ...saved }, { skipHistory: true });
  }
}
