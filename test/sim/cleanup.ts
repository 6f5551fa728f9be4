/** Longer than a key waits to clean its storage. */
const CLEARING_MS = 600_000;
/** Longer than a key waits to compact a bundle. */
const COMPACTION_MS = 70_000;

/** Reads every log of the keys. Returns their sizes, by their prefixes in R2. */
async function readLogs(world, sandboxes) {
  const sizes = new Map();
  for (const command of world.commands.filter(({ ran, sandbox }) => ran && sandboxes.has(sandbox))) {
    const { api, key, sandbox, input } = command;
    for (const stream of input.splitOutput ? [undefined, "stdout", "stderr"] : [undefined]) {
      const read = await api.readLog(key, input.logPath, { stream, length: command.output.length });
      world.require(
        read.ok || read.refusal.code === "not-found",
        "log",
        `job ${command.id} has a broken log`,
      );
      if (read.ok) world.emit("logRead", command, read, stream);
      sizes.set(
        `executions/${sandbox}/artifacts/logs/${input.logPath}${stream ? `//${stream}` : ""}`,
        read.size,
      );
    }
  }
  return sizes;
}

async function deleteArtifacts(world, api, key) {
  const { artifacts } = await api.listArtifacts(key);
  // Each is read after those before it were deleted, which may share its object.
  for (const { path } of artifacts) {
    const { stream } = await api.readArtifact(key, path);
    world.require(String(stream?.content) === path, "artifact", `${path} is listed, and not stored`);
    await api.deleteArtifacts(key, path);
    if (world.random.chance(0.5)) await world.clock.sleep(COMPACTION_MS);
  }
}

/** With no faults left, lets go of every checkpoint and artifact, and then of every template, so that a leak shows. */
export async function clearStorage(world, sandboxes) {
  const { clock, random } = world;
  const consumers = new Map(sandboxes.map(({ consumer, api }) => [consumer, api]));
  const templates = [];
  const finished = new Set();
  for (const [consumer, api] of consumers) {
    for (const { key } of (await api.listSandboxes()).sandboxes) {
      await api.abort(key);
      const ending = random.pick(["finish", "finish", "destroy"]);
      await api[ending](key);
      if (ending === "destroy") continue;
      finished.add(world.sandbox(consumer, key).id);
      await deleteArtifacts(world, api, key);
      for (const { name } of (await api.listCheckpoints(key)).checkpoints)
        await api.deleteCheckpoint(key, name);
    }
    for (const info of (await api.listTemplates()).templates) templates.push({ consumer, info });
  }
  await clock.sleep(CLEARING_MS);
  const logs = await readLogs(world, finished);
  world.emit("cleared", templates, logs);
  if (templates.length === 0) return;
  for (const { consumer, info } of templates) await consumers.get(consumer).deleteTemplate(info.name);
  await clock.sleep(CLEARING_MS);
  world.emit("cleared", [], logs);
}
