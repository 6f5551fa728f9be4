/** Two commands that report one generation ran on one workspace: the later saw what the earlier wrote. `container` is as true. */
export function createGenerationChecker(world) {
  const runs = new Map();
  const getCommandKey = (sandbox, { idempotencyKey }) => `${world.getIncarnation(sandbox)} ${idempotencyKey}`;

  function checkContainers(a, b) {
    const require = (holds, what) => world.require(holds, "container", `jobs ${a.id} and ${b.id} ${what}`);
    world.countCase("container");
    const same = a.instance === b.instance;
    require(same === (a.ensured.container === b.ensured.container), "misreport their containers");
    require(!same || !a.ensured.newContainer || !b.ensured.newContainer, "both call one container new");
  }

  return {
    ran(instance, { command }) {
      const { sandbox, workspace } = instance;
      const run = { id: command.id, instance, order: runs.size, saw: workspace.marks.slice() };
      runs.set(getCommandKey(sandbox, command.input), run);
    },

    replied({ name }, { method, args: [, input], result, incarnation }) {
      if (method !== "execUnderGrant" || !result.ok || incarnation !== world.getIncarnation(name)) return;
      const run = runs.get(getCommandKey(name, input));
      if (!run) return;
      run.generation = `${name} ${incarnation} ${result.ensured.generation}`;
      Object.assign(run, { key: `${name} ${incarnation}`, ensured: result.ensured });
      for (const other of runs.values()) {
        if (other !== run && other.key === run.key) checkContainers(run, other);
        if (other === run || other.generation !== run.generation) continue;
        const [first, second] = other.order < run.order ? [other, run] : [run, other];
        const detail = `job ${second.id} has the generation of job ${first.id}, and not its files`;
        world.checkCase(second.saw.includes(`job ${first.id}`), "generation", detail);
      }
    },
  };
}
