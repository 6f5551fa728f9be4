import { getMissingMarks } from "./checkpoints.ts";

const IDLE_DELAY_MS = 10_000;
const BUSY_INTERVAL_MS = 120_000;
/** Covers the upload of an autosave, and of one that was in progress when it became due. */
const UPLOAD_SLACK_MS = 60_000;
const DISCARDING_METHODS = ["abort", "destroy", "finish", "restoreCheckpoint"];

/** Whether a call can hold the sandbox beside a foreground command, and so close the gap after it. */
const canOverlap = ({ method, args: [, input] }) =>
  method === "writeFile" || method === "startDetached" || input?.concurrent || input?.background;

/** A lost container costs no command that ended before its last autosave was due, and an abort discards autosaves. */
export function createAutosaveChecker(world) {
  const getState = world.createIncarnationLookup(() => ({
    calls: new Set(),
    /** The idempotency keys of the foreground commands that are running. */
    running: new Set(),
    /** The commands that have ended in the current container. */
    ended: [],
    /** By workspace id: what its next use must find. */
    expected: new Map(),
    autosavedMarks: new Set(),
    checkpointedMarks: new Set(),
    abortedMarks: [],
    updatedAt: 0,
  }));

  /** Sets `dueAt` on each command whose autosave became due since the last event. Call it before any change. */
  function advance(state) {
    const { calls, running, ended, updatedAt } = state;
    const { now } = world.clock;
    state.updatedAt = now;
    if (running.size > 0 || calls.values().some(canOverlap)) return state;
    const idleTime = calls.size === 0 ? updatedAt + IDLE_DELAY_MS : Number.POSITIVE_INFINITY;
    for (const command of ended) {
      const dueAt = Math.min(idleTime, Math.max(updatedAt, command.endedAt + BUSY_INTERVAL_MS));
      if (dueAt <= now) command.dueAt ??= dueAt;
    }
    return state;
  }

  function checkRestoredWork({ sandbox, workspace }) {
    const { expected } = getState(sandbox);
    const { marks, disrupted } = expected.get(workspace.workspaceId) ?? {};
    if (!expected.delete(workspace.workspaceId)) return;
    const lost = getMissingMarks(workspace.marks, marks);
    world.checkCase(lost.length === 0, "autosave", `${sandbox} lost ${lost} with its container`, {
      disrupted,
    });
  }

  return {
    ran: checkRestoredWork,
    wrote: checkRestoredWork,

    called({ name }, call) {
      const state = advance(getState(name));
      state.calls.add(call);
      call.autosave = { state, marks: [...state.autosavedMarks] };
      if (DISCARDING_METHODS.includes(call.method)) {
        state.ended = [];
        state.expected.clear();
      }
    },

    returned(_actor, call) {
      advance(call.autosave.state).calls.delete(call);
    },

    replied(_actor, { method, result, autosave }) {
      if (method === "abort" && result.ok) autosave.state.abortedMarks = autosave.marks;
    },

    reset({ name }) {
      advance(getState(name)).calls.clear();
    },

    booted(instance) {
      Object.assign(getState(instance.sandbox), { instance, ended: [], running: new Set() });
    },

    published({ name }, { type, action, reason, idempotencyKey }) {
      const state = getState(name);
      const { workspace, dead } = state.instance ?? {};
      if (type === "checkpoint" && action === "saved") {
        const marks = reason === "autosave" ? state.autosavedMarks : state.checkpointedMarks;
        for (const mark of workspace?.marks ?? []) marks.add(mark);
      }
      if (type !== "command") return;
      const { id, input } = world.commands.find(({ input }) => input.idempotencyKey === idempotencyKey);
      advance(state);
      if (action !== "started") state.running.delete(idempotencyKey);
      else if (!input.background) state.running.add(idempotencyKey);
      const isDiscarding = state.calls.values().some(({ method }) => DISCARDING_METHODS.includes(method));
      if (action !== "started" && !dead && !isDiscarding && workspace?.marks.includes(`job ${id}`))
        state.ended.push({ mark: `job ${id}`, workspace, endedAt: world.clock.now });
    },

    provisioned({ sandbox, workspace }) {
      const { abortedMarks, checkpointedMarks } = getState(sandbox);
      const isOwn = (mark) => world.commands[/^job (\d+)/.exec(mark)?.[1]]?.sandbox === sandbox;
      const discarded = abortedMarks.filter((mark) => isOwn(mark) && !checkpointedMarks.has(mark));
      if (discarded.length === 0) return;
      const restored = discarded.filter((mark) => workspace.marks.includes(mark));
      world.checkCase(restored.length === 0, "abort", `${sandbox} got ${restored} back after an abort`);
    },

    ended({ sandbox, workspace, disrupted, givenUp }, how) {
      const state = advance(getState(sandbox));
      const marks = state.ended
        .filter(
          (command) => command.workspace === workspace && command.dueAt + UPLOAD_SLACK_MS < world.clock.now,
        )
        .map(({ mark }) => mark);
      if (how !== "destroyed" && !givenUp && marks.length > 0)
        state.expected.set(workspace.workspaceId, { marks, disrupted });
    },
  };
}
