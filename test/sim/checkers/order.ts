const isOrdered = ({ fenced, command }) =>
  fenced && command && !command.input.background && !command.input.concurrent;

/**
 * Commands without a flag run one at a time, in the order of their calls.
 * No process outlives its workspace.
 */
export function createOrderChecker(world) {
  const getState = world.createIncarnationLookup(() => ({ calls: new Map(), latest: -1 }));
  return {
    called({ name }, { method, args: [, input] }) {
      if (method !== "execUnderGrant" && method !== "startExec") return;
      const { calls } = getState(name);
      // A command that is sent twice has two positions in the queue.
      calls.set(input.idempotencyKey, calls.has(input.idempotencyKey) ? undefined : calls.size);
    },

    ran(instance, job) {
      const { id, input } = job.command;
      const others = [...instance.processes].filter((other) => other.role === "first" && other.job !== job);
      if (job.fenced && others.some((other) => other.job.fenced)) world.count("ranBesideCommand");
      if (!isOrdered(job)) return;
      const earlier = others.find((other) => isOrdered(other.job))?.job.command;
      world.require(!earlier, "order", `job ${id} started while job ${earlier?.id} ran`);
      const key = getState(instance.sandbox);
      const index = key.calls.get(input.idempotencyKey);
      if (!world.countCase("order", { repeated: index === undefined })) return;
      world.require(index > key.latest, "order", `job ${id} was overtaken`);
      key.latest = index;
    },

    acted({ instance, job, workspace }) {
      world.require(
        workspace === instance.workspace,
        "order",
        `job ${job.command.id} outlived its workspace`,
      );
    },
  };
}
