import { describe, expect, test } from "vitest";
import { Request } from "../../sim/fakes/web.ts";
import { loadRecording, loadStorage, readRecordings } from "../../sim/recordings.ts";
import { HOUR_MS, useScript } from "../../sim/scripted.ts";
import { encodePushHead, NEW, ZERO } from "../../unit/egress/packets.ts";

// What release 0.1.0 stored in each phase of a sandbox's lifecycle, recorded from its own simulation. Every
// recording ran job 0 on the branch `main`, saved the checkpoint "named", and ran job 1.

const PHASES = readRecordings("0.1.0");
const APP = { version: 1, repo: { owner: "acme", name: "app" } };
const MAIN = { version: 1, repo: { ...APP.repo, ref: "main" } };
/** The index of that column in a row of `runs`. The command comes next. */
const INTENT = 3;
const BOTH = ["job 0", "job 1"];

/** The jobs whose files the next command finds, and its generation. */
const EXPECTED = {
  "stopped and saved": [BOTH, 1],
  "stopped and lost": [["job 0"], 2],
  claiming: [BOTH, 1],
  booting: [BOTH, 1],
  "ready and saved": [BOTH, 1],
  "ready and dirty": [BOTH, 1],
  "running a command": [[...BOTH, "job 2"], 1],
  "saving, with a process paused": [[...BOTH, "job 2"], 1],
  "changing tree": [BOTH, 1],
  "released, and failing to save": [BOTH, 1],
  aborting: [["job 0"], 2],
  destroying: [BOTH, 1],
  returning: [BOTH, 1],
};

const script = useScript();
const { call, command } = script;

/** Returns the inputs of the recording's jobs, and its container if it had one. */
async function load({ container, ...storage }) {
  const { world } = script;
  const inputs = [1, 1, 60_000].map((ms) => command(ms, MAIN));
  loadStorage(world, storage);
  if (!container) return { inputs };
  script.container.start(container.options);
  const { instance } = script.container;
  const gateway = world.exports.EgressGateway({ props: { id: script.sandbox.id } });
  Object.assign(instance, { protocol: 1, listening: true, intercepts: { "*": gateway } });
  for (const { fenced, ...job } of container.jobs) {
    const fence = fenced ? { timeoutMs: HOUR_MS, tailBytes: 100 } : undefined;
    const until = { ms: 0, logBytes: 0 };
    world.clock.after(
      0,
      () => instance.jobs.start({ ...job, env: {}, pauseEpoch: 0, deleteJobIds: [], until, fence }),
      instance,
    );
  }
  await script.pass(10);
  instance.workspace = container.workspace;
  return { inputs, instance };
}

const getJobMarks = () =>
  script.container.instance.workspace.marks.filter((mark) => /^job [012]$/.test(mark));
const getBusySlotCount = async () => (await script.settled(script.sandbox.api.poolStatus())).pools[0].busy;

test("every recording is tested", () => {
  expect(Object.keys(PHASES)).toEqual([...Object.keys(EXPECTED), "erasing"]);
});

test.for(Object.entries(EXPECTED))(
  "a sandbox that was %s opens whole",
  async ([phase, [jobs, generation]]) => {
    const { inputs, instance } = await load(PHASES[phase]);
    const started = script.world.counts.ran ?? 0;
    expect(await call("execUnderGrant", command(1, APP))).toMatchObject({
      ok: true,
      ensured: { generation },
    });
    expect([getJobMarks(), await getBusySlotCount()]).toEqual([jobs, 1]);
    expect(instance?.dead ?? true).toBe(true);

    for (const input of inputs.slice(0, phase === "running a command" ? 3 : 2))
      expect((await call("execUnderGrant", input)).receipt).toMatchObject({ deduped: true, tail: "output" });
    expect(script.world.counts.ran).toBe(started + 1);
    expect(Buffer.from((await call("readLog", "run.log")).bytes).toString()).toMatch(/^outputoutput/);

    expect(await call("restoreCheckpoint", MAIN, "named")).toMatchObject({ ok: true });
    expect(getJobMarks()).toEqual(["job 0"]);
    expect([await call("checkpoint", "final"), await getBusySlotCount()]).toEqual([{ ok: true }, 0]);
  },
);

test("a command that was running in a version 1 container finishes, and its requests are denied", async () => {
  const phase = structuredClone(PHASES["running a command"]);
  const row = Object.values(phase.actors)
    .flatMap(({ tables }) => tables.runs ?? [])
    .at(-1);
  const intent = JSON.parse(row[INTENT]);
  Object.assign(intent.fence.grant, { attested: true, profiles: ["public-repo-read", "repo-write"] });
  row.splice(INTENT, 2, JSON.stringify({ ...intent, approvedBy: "a test" }), "git push origin a");
  const { inputs, instance } = await load(phase);
  const [process] = instance.processes;
  const create = async (ref) => {
    const push = { ref, from: ZERO, to: NEW, body: encodePushHead(`${ZERO} ${NEW} ${ref}`) };
    return (await script.settled(process.push(push))).status;
  };
  expect(await create("refs/heads/a")).toBe(403);
  expect(await call("execUnderGrant", inputs[2])).toMatchObject({ receipt: { exitCode: 0 }, writes: [] });
});

test("a container with unsaved work is replaced with no call", async () => {
  const { instance } = await load(PHASES["ready and dirty"]);
  script.actor.stub.alarm();
  await script.until(() => instance.dead && script.world.counts.provisioned);
  expect(getJobMarks()).toEqual(BOTH);
});

test("a lost workspace is still reported", async () => {
  await load(PHASES["stopped and lost"]);
  expect((await call("checkpoint", "final")).refusal.code).toBe("workspace-lost");
});

test("an erasure is finished", async () => {
  const { instance } = await load(PHASES.erasing);
  await call("listCheckpoints");
  await script.pass(HOUR_MS);
  expect([instance.dead, script.world.bucket.objects.size, await getBusySlotCount()]).toEqual([true, 0, 0]);
  expect(await script.settled(script.sandbox.api.listSandboxes())).toEqual({ sandboxes: [] });
});

// Unless it is in `WITHOUT_WORK`, a recording ran job 0 on `main` with the artifact "report", wrote `HOME_FILES`,
// saved the checkpoint "named", and ran job 1. A recording with a running job started it as job 2.
describe("release 0.2.0", () => {
  const RECORDINGS = readRecordings("0.2.0");
  const HOME_FILES = ["/root/.npmrc", "/home/user/.profile"];
  const ALL = [...BOTH, "job 2"];
  const REFUSE = { mode: "refuse" };
  const TEMPLATE = { ...MAIN, template: "template" };

  /** The jobs whose files the next command finds, and its generation. */
  const WITH_WORK = {
    "stopped and saved": [BOTH, 1],
    "stopped and saved as a layer": [BOTH, 1],
    "stopped and lost": [["job 0"], 2],
    "stopped and discarded": [["job 0"], 2],
    "stopped with skipped artifacts": [BOTH, 1],
    "stopped with shared objects": [BOTH, 1],
    "acquiring a slot": [BOTH, 1],
    booting: [BOTH, 1],
    "restoring a layer": [BOTH, 1],
    "replacing its workspace": [BOTH, 1],
    "ready and saved": [BOTH, 1],
    "ready and dirty": [BOTH, 1],
    "ready with a pending sweep": [BOTH, 1],
    "running an ordered command": [ALL, 1],
    "running a concurrent command": [ALL, 1],
    "running a background command": [ALL, 1],
    "running a detached process": [ALL, 1],
    "saving to continue": [ALL, 1],
    "saving to stop": [BOTH, 1],
    "saving to change its workspace": [BOTH, 1],
    paused: [ALL, 1],
    "released, and failing to save": [BOTH, 1],
    "draining for a host restart": [ALL, 1],
    "draining for an untracked process": [ALL, 1],
    aborting: [["job 0"], 2],
    destroying: [BOTH, 1],
    "releasing its slot": [BOTH, 1],
  };
  /** Another key did the work. The values are the recipe that this key uses. */
  const WITH_SOURCE = {
    "forked and never started": MAIN,
    "restoring a template": TEMPLATE,
    "started from a template": TEMPLATE,
  };
  const WITHOUT_WORK = ["checking out", "ready and pristine"];
  const ERASURES = ["destroying before an erasure", "erasing"];

  async function open(phase) {
    const loaded = await loadRecording(script, RECORDINGS[phase]);
    // Reserves the id 2, so that `getJobMarks` leaves out the test's own commands.
    if (loaded.inputs.length === 2) command(1);
    return loaded;
  }

  const exec = (recipe) => call("execUnderGrant", command(1, recipe));
  const getFiles = () => [getJobMarks(), script.container.instance.workspace.homeFiles];
  const readLog = async () => Buffer.from((await call("readLog", "run.log")).bytes).toString();

  /** Stops the sandbox, so that the next command finds only what was saved. */
  async function stopSandbox() {
    expect([await call("checkpoint", "final"), await getBusySlotCount()]).toEqual([{ ok: true }, 0]);
  }

  test("every recording is tested", () => {
    const phases = [...Object.keys({ ...WITH_WORK, ...WITH_SOURCE }), ...WITHOUT_WORK, ...ERASURES];
    phases.push("stopped with expired tails", "uploading its outputs", "warm");
    expect(Object.keys(RECORDINGS).sort()).toEqual(phases.sort());
  });

  test.for(Object.entries(WITH_WORK))(
    "a sandbox that was %s opens whole",
    async ([phase, [jobs, generation]]) => {
      const { inputs } = await open(phase);
      const startedCount = script.world.counts.ran ?? 0;
      expect(await exec(APP)).toMatchObject({ ok: true, ensured: { generation } });
      expect([getFiles(), await getBusySlotCount()]).toEqual([[jobs, HOME_FILES], 1]);

      for (const input of inputs.slice(0, 2))
        expect((await call("execUnderGrant", input)).receipt).toMatchObject({
          deduped: true,
          tail: "output",
        });
      expect(script.world.counts.ran).toBe(startedCount + 1);
      expect(await readLog()).toMatch(/^outputoutput/);
      expect(await call("readArtifact", "report")).toMatchObject({ ok: true, size: "report".length });

      expect(await call("restoreCheckpoint", MAIN, "named")).toMatchObject({ ok: true });
      expect(getFiles()).toEqual([["job 0"], HOME_FILES]);
      await stopSandbox();
    },
  );

  test.for(Object.entries(WITH_WORK).filter(([phase]) => RECORDINGS[phase].container))(
    "the container of a sandbox that was %s is saved whole with no call",
    async ([phase, [jobs, generation]]) => {
      const { instance } = await open(phase);
      await script.pass(HOUR_MS);
      expect([instance.dead, await getBusySlotCount()]).toEqual([true, 0]);
      expect(await exec(MAIN)).toMatchObject({ ok: true, ensured: { generation } });
      expect(getFiles()).toEqual([jobs, HOME_FILES]);
    },
  );

  test.for(["running an ordered command", "running a concurrent command", "draining for a host restart"])(
    "a sandbox that was %s finishes the command, and runs it once",
    async (phase) => {
      const { inputs } = await open(phase);
      expect((await call("execUnderGrant", inputs[2])).receipt).toMatchObject({
        exitCode: 0,
        tail: "output",
      });
      expect(script.world.counts.ran).toBe(1);
    },
  );

  test("a container that is finishing its command serves no files, and its requests still need its token", async () => {
    const { inputs, instance } = await open("running an ordered command");
    expect((await call("readFile", "/artifacts/report")).refusal.code).toBe("busy");
    const { GATEWAY_HOST } = script.world.product;
    const request = new Request(`http://${GATEWAY_HOST}/`, { headers: {} });
    expect((await script.settled(instance.intercepts[GATEWAY_HOST].fetch(request))).status).toBe(403);
    expect(await call("execStatus", inputs[2].idempotencyKey)).toMatchObject({
      status: { state: "running" },
    });
  });

  test("a command whose outcome was unknown is not run again", async () => {
    const { inputs } = await open("draining for an untracked process");
    expect((await call("execUnderGrant", inputs[2])).refusal.code).toBe("outcome-unknown");
    expect(script.world.counts.ran).toBe(1);
  });

  test.for(Object.entries(WITH_SOURCE))(
    "a key that was %s has its source's files",
    async ([phase, recipe]) => {
      await open(phase);
      expect(await exec(recipe)).toMatchObject({ ok: true });
      expect(getFiles()).toEqual([BOTH, HOME_FILES]);
      await stopSandbox();
      await exec(recipe);
      expect(getFiles()).toEqual([BOTH, HOME_FILES]);
    },
  );

  test.for(WITHOUT_WORK)("a sandbox that was %s runs its first command", async (phase) => {
    await open(phase);
    expect(await exec(MAIN)).toMatchObject({ ok: true });
    await stopSandbox();
    await exec(MAIN);
    expect(getJobMarks()).toEqual(BOTH);
  });

  test("a warm sandbox does not block a new key, which can run and save", async () => {
    await open("warm");
    const { key } = await script.settled(script.sandbox.api.createSandbox(MAIN));
    script.sandbox = script.world.sandbox("dispatcher", key);
    await exec(MAIN);
    expect(await call("checkpoint", "final")).toEqual({ ok: true });
    await exec(MAIN);
    expect(getJobMarks()).toEqual(BOTH);
  });

  test("a template and a fork outlive their source key, and their objects are deleted with them", async () => {
    await open("stopped with shared objects");
    const { api } = script.sandbox;
    await call("destroy");
    await script.pass(HOUR_MS);
    for (const [key, recipe, jobs] of [
      ["fork", MAIN, ["job 0"]],
      ["other", TEMPLATE, BOTH],
    ]) {
      script.sandbox = script.world.sandbox("dispatcher", key);
      expect(await call("ensureSandbox", recipe, REFUSE)).toMatchObject({ ok: true });
      expect(getFiles()).toEqual([jobs, HOME_FILES]);
      await call("destroy");
    }
    await script.settled(api.deleteTemplate("template"));
    await script.pass(HOUR_MS);
    expect([...script.world.bucket.objects.keys()]).toEqual([]);
  });

  test("an expired tail stays expired, and its command is not run again", async () => {
    const { inputs } = await open("stopped with expired tails");
    expect((await call("execUnderGrant", inputs[0])).receipt).toMatchObject({ deduped: true, tail: "" });
    await exec(MAIN);
    expect([getFiles(), script.world.counts.ran]).toEqual([[BOTH, HOME_FILES], 1]);
  });

  test("skipped artifacts are still counted", async () => {
    await open("stopped with skipped artifacts");
    expect(await call("listArtifacts")).toMatchObject({ ok: true, skipped: 1 });
  });

  test("a pending sweep deletes an unrecorded object", async () => {
    await open("ready with a pending sweep");
    const { objects } = script.world.bucket;
    const archiveKey = [...objects.keys()].find((key) => key.endsWith(".tar.zst"));
    const orphanKey = archiveKey.replace(/[^/]+$/, "orphan.tar.zst");
    objects.set(orphanKey, objects.get(archiveKey));
    await script.pass(HOUR_MS);
    expect([objects.has(orphanKey), objects.has(archiveKey)]).toEqual([false, true]);
  });

  test("a lost workspace is still reported", async () => {
    await open("stopped and lost");
    expect((await call("checkpoint", "final")).refusal.code).toBe("workspace-lost");
  });

  test("an interrupted `finish` can be repeated, and keeps the logs and artifacts", async () => {
    const { instance } = await open("uploading its outputs");
    expect(await call("finish")).toMatchObject({ ok: true });
    expect([instance.dead, await getBusySlotCount()]).toEqual([true, 0]);
    expect(await readLog()).toBe("outputoutput");
    expect(await call("readArtifact", "report")).toMatchObject({ ok: true, size: "report".length });
  });

  test.for(ERASURES)("a key that was %s is erased", async (phase) => {
    await open(phase);
    await script.pass(HOUR_MS);
    const { container, world } = script;
    expect([container.running, world.bucket.objects.size, await getBusySlotCount()]).toEqual([false, 0, 0]);
    expect(await script.settled(script.sandbox.api.listSandboxes())).toEqual({ sandboxes: [] });
  });
});
