import { findConsumer } from "../../../config/consumers.ts";
import { getErrorMessage } from "../../../runtime/refusal.ts";
import { MINUTE_MS } from "../../../runtime/time.ts";
import { isReconciled } from "../state/state.ts";
import type { LifecycleDependencies } from "./dependencies.ts";
import { runDriver } from "./driver.ts";

/** How long changes stay unsaved in a sandbox that is never idle for `AUTOSAVE_DELAY_MS`. */
const BUSY_INTERVAL_MS = 2 * MINUTE_MS;
const MAX_RETRY_DELAY_MS = 10 * MINUTE_MS;

/** Decides when to autosave. Its timer is in memory, so that a command writes no alarm. Each heartbeat restores it. */
export class AutosaveTimer {
  readonly #deps: LifecycleDependencies;
  readonly #onFinished: () => void;
  /** When the last job or write ended, unless an autosave has staged it. */
  #changedAt: number | undefined;
  #retry: { failureCount: number; time: number } | undefined;
  #timer: { time: number; id: ReturnType<typeof setTimeout> } | undefined;
  #isRunning = false;

  /** `onFinished` runs each time that an autosave releases its lock or ends. It must call `schedule`. */
  constructor(deps: LifecycleDependencies, onFinished: () => void) {
    this.#deps = deps;
    this.#onFinished = onFinished;
    // After a restart of the actor, any call since the last autosave may have been a change.
    const { lastUsedAt = 0, workspace } = deps.store.existing ?? {};
    if (lastUsedAt + deps.store.heartbeatMs >= (workspace?.unsavedSince ?? 0)) this.#changedAt = lastUsedAt;
  }

  recordChange(): void {
    this.#changedAt = Date.now();
  }

  /** Begins an autosave if one is due, or else sets the timer. */
  schedule(): void {
    const { ctx, store } = this.#deps;
    if (this.#isRunning) return;
    if (store.existing?.workspace.status !== "dirty") this.#retry = undefined;
    const time = this.#getDueTime();
    const delayMs = time - Date.now();
    if (delayMs <= 0) ctx.waitUntil(this.#run());
    else if (delayMs <= 2 * store.heartbeatMs && time < (this.#timer?.time ?? Number.POSITIVE_INFINITY)) {
      if (this.#timer) clearTimeout(this.#timer.id);
      const onTimeout = (): void => {
        this.#timer = undefined;
        this.schedule();
      };
      this.#timer = { time, id: setTimeout(onTimeout, delayMs) };
    }
  }

  /** Infinity if no autosave is needed. `isIdle` says that no foreground operation is running or waiting. */
  #getDueTime(isIdle = !this.#deps.scheduler.isBusy): number {
    const { settings, store } = this.#deps;
    const state = store.existing;
    if (state?.workspace.status !== "dirty" || state.workspace.autosaved) return Number.POSITIVE_INFINITY;
    if (!isReconciled(state) || findConsumer(state.owner.consumer)?.autosave === false)
      return Number.POSITIVE_INFINITY;
    if (this.#retry) return this.#retry.time;
    const busyTime =
      (state.workspace.unsavedSince ?? 0) + Math.max(BUSY_INTERVAL_MS, settings.autosaveDelayMs);
    return isIdle && this.#changedAt
      ? Math.min(busyTime, this.#changedAt + settings.autosaveDelayMs)
      : busyTime;
  }

  async #run(): Promise<void> {
    const { scheduler, autosaves } = this.#deps;
    this.#isRunning = true;
    try {
      await scheduler.runInGap(async (lock) => {
        if (this.#getDueTime(true) > Date.now()) return;
        const { failure } = await runDriver(this.#deps, lock, { type: "autosave" });
        this.#changedAt = undefined;
        if (failure?.phase === "autosaving" && !lock.signal.aborted) throw failure.refusal;
      });
      this.#onFinished();
      await autosaves.waitForUpload();
      this.#retry = undefined;
    } catch (error) {
      this.#recordFailure(error);
    }
    this.#isRunning = false;
    this.#onFinished();
  }

  /** Only the first of consecutive failures is published. */
  #recordFailure(error: unknown): void {
    const { settings, events } = this.#deps;
    const failureCount = (this.#retry?.failureCount ?? 0) + 1;
    const delayMs = Math.min(settings.autosaveDelayMs * 2 ** failureCount, MAX_RETRY_DELAY_MS);
    this.#retry = { failureCount, time: Date.now() + delayMs };
    if (failureCount === 1)
      events.publish({ type: "checkpoint", action: "failed", reason: `autosave: ${getErrorMessage(error)}` });
  }
}
