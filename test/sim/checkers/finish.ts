import { listRestorableArchives } from "../platform/layers.ts";
import { getMissingMarks } from "./checkpoints.ts";
import { listStoredArtifacts } from "./objects.ts";

const isRollingBack = ({ calls }) => calls.values().some(({ method }) => method === "restoreCheckpoint");

/** A `finish` that is `ok` has every artifact stored, whatever failed meanwhile, and has dropped the workspace. */
export function createFinishChecker(world) {
  const getState = world.createIncarnationLookup(() => ({ calls: new Set() }));
  /** The marks of the templates that actors have been given. */
  const templates = new Set();

  function onUse({ sandbox, hasFinishedWork }) {
    world.require(
      !hasFinishedWork,
      "finish",
      `${sandbox} served finished work that an interrupted rollback restored`,
    );
    getState(sandbox).dropped = false;
  }

  return {
    booted(instance) {
      getState(instance.sandbox).instance = instance;
    },

    called({ name }, call) {
      const key = getState(name);
      key.calls.add(call);
      if (call.method === "declare" && call.args[1].borrowed.length > 0)
        getState(call.args[0]).hasReferences = true;
      if (call.method === "adoptFork") key.dropped = false;
      if (call.method === "finish" && key.instance && !key.instance.dead) call.found = key.instance;
    },

    returned(_actor, { method, result }) {
      const [whole] =
        method === "template" && result
          ? listRestorableArchives(world.bucket, result.shared.objects.at(-1))
          : [];
      if (whole) templates.add(String(whole.marks));
    },

    replied({ name }, call) {
      const key = getState(name);
      key.calls.delete(call);
      const { method, result, found } = call;
      if (method !== "finish" || !result.ok) return;
      key.hasReferences = false;
      key.dropped = ![...key.calls].some((other) => other.method === "adoptFork");
      if (!found) return;
      const lost = getMissingMarks(listStoredArtifacts(world.bucket, name), [...found.artifacts.keys()]);
      if (found.artifacts.size > 0) world.count("finishedWithArtifacts");
      const admitted = result.skippedArtifacts > 0 && found.stoppedOtherwise;
      world.checkCase(lost.length === 0, "finish", `${name} lost ${lost}`, {
        aborted: found.givenUp,
        abandoned: found.abandoned,
        stoppedFirst: admitted || found !== key.instance,
      });
    },

    published({ name }, { type, action, reason }) {
      const { instance } = getState(name);
      if (instance && type === "boot" && action === "stopped")
        instance.stoppedOtherwise = reason !== "finished";
    },

    reset({ name }) {
      const key = getState(name);
      if (isRollingBack(key)) key.interruptedInstance = key.instance;
      key.calls.clear();
    },

    provisioned(instance) {
      const { sandbox, workspace } = instance;
      const key = getState(sandbox);
      // The last request of an interrupted rollback may still arrive. Nothing may then use its container.
      instance.hasFinishedWork = key.dropped && !isRollingBack(key) && instance === key.interruptedInstance;
      if (instance.hasFinishedWork) return;
      if (key.dropped && !isRollingBack(key)) {
        world.count("startedAfresh");
        const fromTemplate = key.hasReferences && templates.has(String(workspace.marks));
        world.require(
          workspace.marks.length === 0 || fromTemplate,
          "finish",
          `${sandbox} came back with ${workspace.marks}`,
        );
      }
      key.dropped = false;
    },

    ran: onUse,

    wrote: onUse,
  };
}
