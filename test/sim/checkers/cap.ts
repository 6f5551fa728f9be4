const CLASSES = { "browser-fetch": "browser", "model-api": "agent" };

/** Running containers never exceed the cap of their class, and a job gets the class that it needs. */
export function createCapChecker(world) {
  const running = new Set();
  return {
    booted(instance) {
      running.add(instance);
      const { image } = instance.options;
      const count = [...running].filter(({ options }) => options.image === image).length;
      world.checkCase(count <= world.caps[image], "cap", `${count} containers run in ${image}`);
      if (count === world.caps[image]) world.count("atCap");
    },

    ran({ options: { image } }, { command }) {
      const { profiles = [] } = command.input.recipe;
      const needed = command.consumer === "dispatcher" && CLASSES[profiles[0]];
      if (needed)
        world.checkCase(needed === image, "class", `job ${command.id} needs ${needed}, and ran in ${image}`);
    },

    ended(instance) {
      running.delete(instance);
    },

    quiet() {
      world.require(
        running.size === 0,
        "release",
        `${[...running].map((instance) => instance.sandbox)} never stopped`,
      );
    },
  };
}
