import { getWorkspaceId } from "../platform/origin.ts";
import { getMissingMarks } from "./checkpoints.ts";

const ABSENT = { absent: true };

/**
 * A name holds what its last successful save saw, until a later one succeeds: a refusal changes nothing.
 * It has more than one possible value only after a reset cut a call off from its response.
 */
export function createNameChecker(world) {
  const getState = world.createIncarnationLookup(() => ({ values: new Map(), calls: new Set() }));
  const getValues = ({ values }, name) => values.get(name) ?? [ABSENT];

  /** The save saw at least what was there when it was called, and at most what is there now. */
  function getValueAfter({ instance }, { method, workspace, marks }) {
    if (method === "deleteCheckpoint") return ABSENT;
    const now = instance?.workspace ?? { marks: [] };
    return { workspaceId: now.workspaceId, least: workspace === now ? marks : [], most: now.marks.slice() };
  }

  function checkRollback(key, { args: [, recipe, name], result, provisioned }) {
    const values = getValues(key, name);
    const require = (possible, what) =>
      world.require(values.some(possible), "name", `checkpoint ${name} ${what}`);
    const workspaceId = getWorkspaceId(world, recipe);
    if (result.refusal?.code === "not-found") require(({ absent }) => absent, "has vanished");
    if (result.refusal?.code === "invalid-input")
      require((value) => value.workspaceId !== workspaceId, "is of another workspace");
    if (!result.ok) return;
    world.count("rolledBack");
    const holds = ({ least, most }) =>
      least && getMissingMarks(provisioned, least).length + getMissingMarks(most, provisioned).length === 0;
    require(holds, `gave ${provisioned}, which no successful save of it saw`);
  }

  return {
    called({ name }, call) {
      const key = getState(name);
      key.calls.add(call);
      call.key = key;
      if (call.method === "destroy") key.destroyed = true;
    },

    // Observed before the reply waits for its commit, by when the next call may have changed the workspace.
    returned(_actor, call) {
      if (/^(save|delete)Checkpoint$/.test(call.method)) call.value = getValueAfter(call.key, call);
    },

    replied(_actor, call) {
      const { key, method, args, result, value } = call;
      key.calls.delete(call);
      const speaksOfName = result?.ok || ["not-found", "invalid-input"].includes(result?.refusal?.code);
      if (
        method === "restoreCheckpoint" &&
        speaksOfName &&
        world.countCase("name", { erased: key.destroyed })
      )
        checkRollback(key, call);
      if (!value || !result.ok) return;
      if (!value.absent && !getValues(key, args[0]).includes(ABSENT)) world.count("nameReused");
      key.values.set(args[0], [value]);
    },

    reset({ name }) {
      const key = getState(name);
      for (const call of key.calls) {
        if (!/^(save|delete)Checkpoint$/.test(call.method)) continue;
        key.values.set(call.args[0], [
          ...getValues(key, call.args[0]),
          call.value ?? getValueAfter(key, call),
        ]);
      }
      key.calls.clear();
    },

    booted(instance) {
      getState(instance.sandbox).instance = instance;
    },

    provisioned({ sandbox, workspace }) {
      for (const call of getState(sandbox).calls)
        if (!call.returned) call.provisioned = workspace.marks.slice();
    },
  };
}
