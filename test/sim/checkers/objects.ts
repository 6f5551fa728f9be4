const getDirectory = (key) => key.slice(0, key.lastIndexOf("/"));

/** The contents of the artifacts of `sandbox` in R2. Each is its own path, which starts with "report". */
export const listStoredArtifacts = ({ objects }, sandbox) =>
  [...objects]
    .filter(([key]) => key.includes(`${sandbox}/artifacts/files/`))
    .flatMap(([, bytes]) => String(bytes).split(/(?=report)/));

/**
 * An object is deleted when nothing refers to it, and no sooner. Another key's work reaches a sandbox only from
 * the same consumer and repository. (A checkpoint that lacks its archive is the checkpoint checker's to catch.)
 */
export function createObjectChecker(world) {
  const offered = [];

  return {
    called({ name: consumer }, { method, args: [template] }) {
      if (method === "saveTemplate" && template.info) offered.push({ consumer, ...template });
    },

    published(_actor, { source }) {
      if (source === "template") world.count("startedFromTemplate");
    },

    ran({ sandbox, workspace }, { command }) {
      const writers = workspace.marks.map((mark) => world.commands[/^job (\d+)/.exec(mark)?.[1]]);
      for (const writer of writers.filter((other) => other && other.sandbox !== sandbox)) {
        world.count("sharedWorkSeen");
        const alike =
          writer.consumer === command.consumer && !writer.input.recipe.repo === !command.input.recipe.repo;
        world.checkCase(alike, "template", `job ${command.id} got the files of job ${writer.id}`);
      }
    },

    /** No key has a checkpoint or an artifact, so R2 holds exactly the archives of `templates`, and each log once. */
    cleared(templates, logSizes) {
      const same = (a, b) => a.consumer === b.consumer && JSON.stringify(a.info) === JSON.stringify(b.info);
      const needed = templates.flatMap((listed) => offered.find((one) => same(one, listed)).shared.objects);
      const { objects } = world.bucket;
      if (needed.length > 0) world.count("templateOutlivedKeys");
      for (const key of needed) world.checkCase(objects.has(key), "template", `${key} was deleted`);
      for (const [directory, keys] of Map.groupBy(objects.keys(), getDirectory)) {
        const isLog =
          keys.reduce((bytes, key) => bytes + objects.get(key).length, 0) === logSizes.get(directory);
        for (const key of keys)
          world.checkCase(isLog || needed.includes(key), "leak", `nothing refers to ${key}`);
      }
    },
  };
}
