import type { TerminalSize } from "../../../contract/index.ts";
import { createUnavailableError, getErrorMessage } from "../../../runtime/refusal.ts";
import { SECOND_MS } from "../../../runtime/time.ts";
import type { Terminal } from "../api.ts";
import { stopProcess } from "../processes/detached-processes.ts";
import type { RunnerDependencies } from "../runner/dependencies.ts";
import { runJob } from "../runner/job-runner.ts";
import { isReconciled } from "../state/state.ts";

/** A terminal that has not been renewed for this long is stopped. */
const RENEWAL_TIMEOUT_MS = 30 * SECOND_MS;

/** Operators' shells. Each is a detached process on a terminal, so it has no grant. */
export class Terminals {
  readonly #deps: RunnerDependencies;
  /** When each was last known to have its socket, by process id. */
  readonly #renewedAt = new Map<string, number>();

  constructor(deps: RunnerDependencies) {
    this.#deps = deps;
  }

  /** Refuses unless the sandbox is ready. It never changes the phase. */
  async open(openedBy: string, pty: TerminalSize): Promise<Terminal> {
    const { store, scheduler, lifecycle } = this.#deps;
    const requireReady = (): void => {
      if (!lifecycle.isRunning) throw createUnavailableError("not-running", "the key has no running sandbox");
      if (!isReconciled(store.state) && !scheduler.isAutosaving)
        throw createUnavailableError("busy", "the sandbox is being saved or stopped");
    };
    requireReady();
    const idempotencyKey = `terminal-${crypto.randomUUID().slice(0, 13)}`;
    const logPath = `${idempotencyKey}.log`;
    const input = { command: "exec bash -i", idempotencyKey, logPath, pty, env: { TERM: "xterm-256color" } };
    const { job } = runJob(this.#deps, { kind: "detached", input, openedBy, requireReady });
    await job.completion;
    this.renew(job.id);
    return { idempotencyKey, logPath, processId: job.id };
  }

  renew(processId: string): void {
    this.#renewedAt.set(processId, Date.now());
  }

  /** For the alarm: the Worker that holds a socket can be terminated before it reports that. */
  stopAbandoned(): void {
    for (const [id, time] of this.#renewedAt)
      if (Date.now() - time > RENEWAL_TIMEOUT_MS) this.#renewedAt.delete(id);
    for (const { id, openedBy, state } of this.#deps.jobs.listOpenDetached()) {
      if (openedBy === undefined || state.status !== "running" || this.#renewedAt.has(id)) continue;
      stopProcess(this.#deps, id).catch((error: unknown) =>
        console.warn(`terminal ${id} will be stopped later:`, getErrorMessage(error)),
      );
    }
  }
}
