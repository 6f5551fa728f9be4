import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { CHECKOUT_SCRIPT_PATH } from "../../containers/paths.ts";
import { fromVersion2 } from "./platform/supervisor.ts";

/** What `release` stored in each lifecycle phase, recorded from that release's own simulation. */
export function readRecordings(release) {
  const recordings = JSON.parse(gunzipSync(readFileSync(`test/fixtures/${release}/phases.json.gz`)));
  // The recordings name a fake workspace's id `tree`. Actor storage is left as it was stored.
  const renameId = (json) => json.replaceAll('"tree":', '"workspaceId":');
  for (const recording of Object.values(recordings)) {
    for (const [key, text] of Object.entries(recording.objects)) recording.objects[key] = renameId(text);
    recording.container &&= JSON.parse(renameId(JSON.stringify(recording.container)));
  }
  return recordings;
}

function loadActor(world, name, { kv, schema, tables, alarmAt }) {
  const [binding, id] = name.split("/");
  world.env[binding].getByName(id);
  const { api } = world.env[binding].actors.get(id).storage;
  if (binding === "POOLS") void api.deleteAll();
  if (alarmAt) void api.setAlarm(alarmAt);
  for (const [key, value] of Object.entries(kv)) api.kv.put(key, value);
  for (const statement of schema) api.sql.exec(statement);
  for (const [table, rows] of Object.entries(tables)) {
    for (const row of rows) {
      const values = row.map((value) =>
        value?.base64 === undefined ? value : Buffer.from(value.base64, "base64"),
      );
      api.sql.exec(`INSERT INTO ${table} VALUES (${row.map(() => "?")})`, ...values);
    }
  }
}

/** Restores a recording's clock, actor storage and bucket. */
export function loadStorage(world, { now, actors, objects }) {
  world.clock.now = now;
  for (const [name, stored] of Object.entries(actors)) loadActor(world, name, stored);
  for (const [key, text] of Object.entries(objects)) world.bucket.objects.set(key, Buffer.from(text));
}

async function loadContainer(script, container) {
  const { world } = script;
  const { protocol, options, listening, gateways, jobs, pause, artifacts } = container;
  script.container.start(options);
  const { instance } = script.container;
  Object.assign(instance, { protocol, listening });
  for (const [host, props] of Object.entries(gateways))
    instance.intercepts[host] = world.exports.EgressGateway({ props });
  for (const { request, exited, isCheckout } of jobs) {
    // Replaying a finished checkout would replace the recorded workspace.
    if (isCheckout && exited) continue;
    // The fake job recognizes a checkout by this path. Release 0.2.0 sent the script's text.
    const command = isCheckout ? CHECKOUT_SCRIPT_PATH : request.command;
    if (exited && command !== "true") world.commands.find(({ input }) => input.command === command).ms = 1;
    world.clock.after(
      0,
      () => instance.jobs.start({ ...fromVersion2(request), command, deleteJobIds: [] }),
      instance,
    );
  }
  world.clock.after(5, () => instance.jobs.setPaused(fromVersion2(pause)), instance);
  await script.pass(10);
  const { workspace, staged, base, layer } = container;
  Object.assign(instance, { workspace, staged, base, layer });
  for (const [path, text] of Object.entries(artifacts)) instance.artifacts.set(path, Buffer.from(text));
  return instance;
}

/** Loads a recording of release 0.2.0. Returns the inputs of its commands, and its container instance if it had one. */
export async function loadRecording(script, recording) {
  const { now, key, settings, caps, heads, warmCount, commands, container } = structuredClone(recording);
  const { world } = script;
  Object.assign(world.env, settings);
  Object.assign(world.caps, caps);
  Object.assign(world.origin.heads, heads);
  world.product.CONSUMER_CONFIGS.dispatcher.warm = warmCount;
  script.sandbox = world.sandbox("dispatcher", key);
  const inputs = commands.map(({ input, ms }) => script.command(ms, input.recipe, { flags: input }));
  world.clock.now = now;
  const instance = container && (await loadContainer(script, container));
  // Storage is loaded last, so that no alarm fires before the container is complete.
  loadStorage(world, { ...recording, now: world.clock.now });
  return { inputs, instance };
}
