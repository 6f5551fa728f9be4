/** A cancelled command's wind-down, the rescue of logs, a destroy and a word to the pool, each tried twice. */
const ABORT_MS = 150_000;

/** A stop that is reported has happened, and an abort waits for no other actor for long. */
export function createStopChecker(world) {
  const getState = world.createIncarnationLookup(() => ({ jobs: new Map() }));
  return {
    booted(instance) {
      getState(instance.sandbox).instance = instance;
    },

    ran({ sandbox }, job) {
      getState(sandbox).jobs.set(job.id, job);
    },

    called({ name }, call) {
      const { instance, jobs } = getState(name);
      call.before = { instance, job: jobs.get(call.args[0]), at: world.clock.now };
    },

    replied({ name }, { method, result, before: { instance, job, at } }) {
      if (!world.env.EXECUTIONS.actors.has(name)) return;
      const require = (holds, why) => world.require(holds, "response", `${method} on ${name} ${why}`);
      if (method === "abort") require(world.clock.now - at < ABORT_MS, "hung");
      if (method === "release") require(result.ok, "was refused");
      if (result?.unconfirmed) world.count("unconfirmed");
      if (!result?.ok || !/^(abort|checkpoint|destroy|finish|stopDetached)$/.test(method)) return;
      const stopped = method === "stopDetached" ? !job?.alive : !instance || instance.dead;
      world.checkCase(stopped, "response", `${method} on ${name} left it running`, {
        unconfirmed: result.unconfirmed,
      });
    },
  };
}
