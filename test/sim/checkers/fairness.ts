const SNAPSHOT_METHODS = ["saveCheckpoint", "saveTemplate"];
const STOP_METHODS = ["checkpoint", "finish", "restoreCheckpoint"];
const JOB_METHODS = ["execUnderGrant", "startExec", "startDetached"];
/** Covers the timeouts of the calls to other actors that a snapshot makes before its pause and after it. */
const SNAPSHOT_SLACK_MS = 60_000;

const isForeground = ({ fenced, command }) => fenced && command && !command.input.background;

/**
 * No call starves: a save, a stop or a rollback waits only for the calls and commands that began before it. A stop or
 * a rollback delays later jobs. A snapshot pauses them, and no other foreground command.
 */
export function createFairnessChecker(world) {
  const getState = world.createIncarnationLookup(() => ({
    /** The calls in progress, in order of arrival. */
    calls: new Set(),
    /** By idempotency key: the calls that were in progress when the job was requested. */
    predecessors: new Map(),
    started: new Set(),
    /** The foreground commands that have been started, and have no outcome yet. */
    running: new Set(),
  }));
  const getJobKey = ({ method, args }) => (JOB_METHODS.includes(method) ? args[1].idempotencyKey : undefined);

  /** The calls of `methods` that are in progress, and arrived before `job` was requested. */
  function listEarlierCalls(sandbox, job, methods) {
    const { calls, predecessors } = getState(sandbox);
    const earlier = predecessors.get(job.command?.input.idempotencyKey) ?? [];
    return earlier.filter((call) => calls.has(call) && methods.includes(call.method));
  }

  /** Records when each snapshot was first left with nothing earlier to wait for. */
  function updateSnapshots({ calls, predecessors, running }) {
    const [oldest] = calls;
    if (!oldest || !SNAPSHOT_METHODS.includes(oldest.method)) return;
    const isBlocked = running.values().some((key) => !predecessors.get(key)?.includes(oldest));
    oldest.unblockedAt = isBlocked ? undefined : (oldest.unblockedAt ?? world.clock.now);
  }

  return {
    called({ name }, call) {
      const state = getState(name);
      const { calls, predecessors, started } = state;
      const key = getJobKey(call);
      const isRetry = started.has(key) || calls.values().some((other) => getJobKey(other) === key);
      if (key && !isRetry) predecessors.set(key, [...calls]);
      calls.add(call);
      call.fairnessState = state;
      updateSnapshots(state);
    },

    returned(_actor, call) {
      call.fairnessState.calls.delete(call);
      updateSnapshots(call.fairnessState);
    },

    reset({ name }) {
      getState(name).calls.clear();
    },

    published({ name }, { type, action, idempotencyKey }) {
      if (type !== "command") return;
      const state = getState(name);
      const { background } = world.commands.find(
        ({ input }) => input.idempotencyKey === idempotencyKey,
      ).input;
      if (action === "started" && !background) state.running.add(idempotencyKey);
      else state.running.delete(idempotencyKey);
      state.started.add(idempotencyKey);
      updateSnapshots(state);
    },

    ran({ sandbox }, job) {
      getState(sandbox).started.add(job.command.input.idempotencyKey);
      const [overtaken] = listEarlierCalls(sandbox, job, STOP_METHODS);
      world.checkCase(!overtaken, "starvation", `job ${job.command.id} overtook ${overtaken?.method}`);
    },

    acted({ instance, job, role }) {
      if (role !== "first" || !isForeground(job)) return;
      for (const { method, unblockedAt } of listEarlierCalls(instance.sandbox, job, SNAPSHOT_METHODS)) {
        const isDelayed = world.clock.now - unblockedAt > SNAPSHOT_SLACK_MS;
        const detail = `${method} is waiting for job ${job.command.id}, which began after it`;
        world.checkCase(!isDelayed, "starvation", detail, { disrupted: instance.disrupted });
      }
    },

    frozen({ instance, job, role }) {
      if (role !== "first" || !job.fenced) return;
      const input = job.command?.input;
      // A pause can arrive after a reset has ended the call that sent it.
      const earlier = getState(instance.sandbox).predecessors.get(input?.idempotencyKey) ?? [];
      const followsSnapshot =
        input?.concurrent &&
        earlier.some(({ method, returned }) => SNAPSHOT_METHODS.includes(method) && !returned);
      if (input?.background) world.count("backgroundPaused");
      if (followsSnapshot) world.count("concurrentPaused");
      world.checkCase(
        !isForeground(job) || followsSnapshot,
        "pause",
        `a save did not wait for job ${job.command?.id}`,
        {
          lost: instance.disrupted,
        },
      );
    },
  };
}
