import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import * as v from "valibot";
import { afterEach, beforeAll, describe, expect, it } from "vitest";
import { supervisorCalls } from "../../containers/protocol.ts";
import { LIMITS as CONTRACT_LIMITS } from "../../src/contract/index.ts";
import { forAll } from "../support/for-all.ts";
import {
  createInput,
  expectOk,
  expectRefusal,
  REFUSE,
  SHELL,
  useWorld,
  waitUntil,
} from "../support/world.ts";

const LIMITS = { processes: 120, memoryMib: 1024, diskMib: 64 };
const NEIGHBOUR = "neighbour";

const world = useWorld({
  main: "test/slow/stress.worker.ts",
  limits: LIMITS,
  vars: { POOL_CAPS: '{"lean": 16}', CONTAINERS_CEILING: "32" },
});

beforeAll(() => world.runShell(NEIGHBOUR, "echo intact > file"));

afterEach(async () => {
  const { receipt, ensured } = await world.runCommand(NEIGHBOUR, "cat file");
  expect({ tail: receipt.tail, ...ensured }).toMatchObject({
    tail: "intact\n",
    generation: 1,
    rebuilt: false,
  });
});

async function expectLostAndRebuilt(key, lost) {
  const first = await world.api.execUnderGrant(key, lost);
  expect(expectRefusal(first)).toMatchObject({ kind: "sandbox-unavailable", code: "outcome-unknown" });
  expect((await world.faults.inspect(key)).fences).toEqual([]);
  await waitUntil(() => world.faults.inspect(key)).toMatchObject({ state: "stopped" });
  expect(await world.api.execUnderGrant(key, lost)).toEqual(first);
  expect((await world.runCommand(key, "true", { recipe: lost.recipe })).ensured).toMatchObject({
    generation: 2,
    rebuilt: true,
  });
}

describe("a supervisor that", () => {
  async function expectLostAfterSignal(key, signal, command) {
    expectOk(await world.api.startExec(key, command));
    await waitUntil(() => world.readLog(key)).toContain("begun");
    world.killSupervisor(signal);
    await expectLostAndRebuilt(key, command);
  }

  it("dies costs its sandbox", () =>
    expectLostAfterSignal(world.createKey(), "SIGKILL", createInput("echo begun; sleep 60")));

  it("freezes costs its sandbox at the command's deadline", async () => {
    await expectLostAfterSignal(
      world.createKey(),
      "SIGSTOP",
      createInput("echo begun; sleep 60", { timeoutMs: 3000 }),
    );
    expect(world.stack.sandboxes()).toHaveLength(2);
  });
});

it("a job that replaces the shim, and the programs around it, is still saved whole", async () => {
  const key = world.createKey();
  const replace = `set -e; echo kept > work; printf '#!/bin/sh\nexit 1' > /tmp/fake; chmod +x /tmp/fake
    for program in /usr/local/bin/sandbox-shim $(which tar zstd nsenter); do mount --bind /tmp/fake $program; done`;
  expect((await world.runCommand(key, replace)).receipt.exitCode).toBe(0);
  expectOk(await world.api.checkpoint(key, "final"));
  expect(await world.runShell(key, "cat work")).toBe("kept\n");
});

describe("a fake supervisor", () => {
  const fakeSupervisorSource = readFileSync(new URL("./fake-supervisor.ts", import.meta.url), "utf8");

  async function createKeyWithFakeSupervisor() {
    const key = world.createKey();
    await world.faults.callExecution(key, "bootNextWith", [
      "node",
      "--input-type=module",
      "-e",
      fakeSupervisorSource,
    ]);
    return key;
  }

  it("costs only its own sandbox, whatever invalid response it sends", async () => {
    const badResponses = [
      ...["not JSON", "an impossible exit code", "a log past the limit", "an endless body", "a huge body"],
      ...["a compressed body", "a redirect", "half a body", "a job that never ends", "no response"],
    ];
    await Promise.all(
      badResponses.map(async (badResponse) =>
        expectLostAndRebuilt(
          await createKeyWithFakeSupervisor(),
          createInput(badResponse, { timeoutMs: 100 }),
        ),
      ),
    );
  });

  it("cannot exceed tailBytes", async () => {
    const { receipt } = await world.runCommand(await createKeyWithFakeSupervisor(), "a huge tail", {
      tailBytes: 10,
    });
    expect(receipt).toMatchObject({ tail: "x".repeat(10), truncated: true });
  });

  it("cannot delay a receipt or an abort with a log that it does not have", async () => {
    const key = await createKeyWithFakeSupervisor();
    await world.runCommand(key, "a log that it does not have");
    expect(await world.api.abort(key)).toEqual({ ok: true, killed: 0 });
    expect(expectOk(await world.api.readLog(key, "run.log"))).toMatchObject({
      size: 0,
      complete: true,
      truncated: true,
    });
  });
});

describe("a workload that exhausts", () => {
  it("its disk with output still gets its tail, and is told that the log is short", async () => {
    const key = world.createKey();
    const { receipt } = await world.runCommand(key, `head -c ${2 * LIMITS.diskMib}M /dev/zero; echo end`, {
      tailBytes: 4,
    });
    expect(receipt).toMatchObject({ exitCode: 0, tail: "end\n", truncated: true, logTruncated: true });
    expect(await world.runShell(key, "echo alive")).toBe("alive\n");
  });

  it("its disk with a file fails, and can delete it", async () => {
    const key = world.createKey();
    const { receipt } = await world.runCommand(key, `head -c ${2 * LIMITS.diskMib}M /dev/zero > big`);
    expect(receipt.exitCode).not.toBe(0);
    const { receipt: cleared, ensured } = await world.runCommand(key, "rm big; echo cleared");
    expect([cleared.tail, ensured.rebuilt]).toEqual(["cleared\n", false]);
  });

  it("its processes has them all killed when it is cancelled", async () => {
    const key = world.createKey();
    const spawn = `node -e 'for (let n = 0; n < ${2 * LIMITS.processes}; n++)
      child_process.spawn("sleep", ["60"]).on("error", ({ code }) => console.log(code))'`;
    const started = createInput(spawn, { timeoutMs: 60_000 });
    expectOk(await world.api.startExec(key, started));
    await waitUntil(() => world.readLog(key)).toContain("EAGAIN");
    expect(await world.runShell(NEIGHBOUR, "(echo forked)")).toBe("forked\n");
    expectOk(await world.api.cancelExec(key, started.idempotencyKey));
    expect(expectOk(await world.api.execUnderGrant(key, started)).killed).toBeGreaterThan(
      LIMITS.processes / 2,
    );
    expect(await world.runShell(key, "cat /proc/[0-9]*/comm | grep -c sleep")).toBe("0\n");
  });

  it("its memory fails, and keeps its sandbox", async () => {
    const key = world.createKey();
    const { receipt } = await world.runCommand(
      key,
      `node -e 'Buffer.alloc(${2 * LIMITS.memoryMib} * 2 ** 20 - 1)'`,
    );
    expect(receipt.exitCode).not.toBe(0);
    expect((await world.runCommand(key, "true")).ensured.rebuilt).toBe(false);
  });

  it("the artifact listing with long paths has the excess skipped", async () => {
    const key = world.createKey();
    await world.runShell(
      key,
      `d=/artifacts$(printf '/%0250d' $(seq 15)); mkdir -p $d; cd $d; seq 1200 | xargs touch`,
    );
    const { text } = await world.faults.callExecution(key, "callSupervisor", "artifacts", "{}");
    const { files, skipped } = JSON.parse(text);
    expect(skipped).toBe(1200 - files.length);
    expect(text.length).toBeLessThan(3 * 2 ** 20);
    await world.runShell(key, "rm -r /artifacts/*");
  });
});

describe("a consumer past the limit", () => {
  it("of log followers has its oldest stream ended, and the rest continue", async () => {
    const key = world.createKey();
    expectOk(
      await world.api.startExec(
        key,
        createInput("echo first; until [ -e go ]; do sleep 0.1; done; echo last"),
      ),
    );
    const logs = [];
    for (let n = 0; n <= CONTRACT_LIMITS.followersPerKey; n++) {
      const { stream } = expectOk(await world.api.streamLog(key, "run.log"));
      logs.push(new Response(stream).text().catch(() => "broken"));
    }
    const [oldest, ...rest] = logs;
    expect(await oldest).not.toContain("last");
    expectOk(await world.api.writeFile(key, SHELL, "go", ""));
    expect(new Set(await Promise.all(rest))).toEqual(new Set(["first\nlast\n"]));
  });

  it("of a listing's size is refused", async () => {
    const key = world.createKey();
    const names = Math.ceil(CONTRACT_LIMITS.directoryBytes / 250);
    // Links to one file cost no inodes, of which the small disk has few.
    await world.runShell(
      key,
      `touch file; mkdir long; node -e 'for (let n = 0; n < ${names}; n++) fs.linkSync("file", "long/" + String(n).padStart(250, 0))'`,
    );
    expect(expectRefusal(await world.api.listFiles(key, "long")).code).toBe("too-large");
    expect(expectOk(await world.api.listFiles(key, ".")).entries).toHaveLength(2);
  });

  it("of previews is refused until it revokes one", async () => {
    const key = world.createKey();
    await world.runShell(key, "true");
    const createPreview = () => world.api.createPreview(key, 8080);
    const previews = await Promise.all(Array.from({ length: CONTRACT_LIMITS.previewsPerKey }, createPreview));
    expect(expectRefusal(await createPreview()).code).toBe("limit-exceeded");
    expectOk(await world.api.revokePreview(key, previews.map(expectOk)[0].preview.id));
    expectOk(await createPreview());
  });
});

it("the supervisor refuses any malformed message by its field, and keeps running", async () => {
  const key = world.createKey();
  expectOk(await world.api.ensureSandbox(key, SHELL, REFUSE));
  const until = { ms: 0, logBytes: 0 };
  const wellFormed = {
    start: {
      id: "job",
      command: "true",
      cwd: "/",
      env: {},
      stdinBase64: "",
      pauseEpoch: 0,
      until,
      deleteJobIds: [],
      fence: undefined,
    },
    wait: { id: "job", until, abandon: false },
    log: { id: "job", offset: 0, length: 0 },
    mask: { id: "job", texts: [] },
    kill: { id: "job" },
    pause: { paused: false, pauseEpoch: 0 },
    pack: { pauseEpoch: 0, availableBytes: 0, bases: [], newBase: "base" },
    install: { pauseEpoch: 0 },
    release: { id: "job", offset: 0 },
    stdin: { id: "job", dataBase64: "" },
    resize: { id: "job", size: { cols: 1, rows: 1 } },
    signal: { id: "job", signal: "SIGINT" },
  };
  const fields = Object.entries(supervisorCalls).flatMap(([call, { entries }]) =>
    Object.keys(entries).map((field) => [call, field]),
  );
  const expectRefusedByField = async ([call, field], value) => {
    const body = JSON.stringify({ ...wellFormed[call], [field]: value });
    fc.pre(!v.is(supervisorCalls[call], JSON.parse(body)));
    const { status, text } = await world.faults.callExecution(key, "callSupervisor", call, body);
    expect([status, /^invalid (\w+)/.exec(JSON.parse(text).message)?.[1]]).toEqual([400, field]);
  };
  await forAll(fc.asyncProperty(fc.constantFrom(...fields), fc.jsonValue(), expectRefusedByField), 200);
  for (const [call, body] of [
    ["ready", "{"],
    ["killAll", "null"],
    ["constructor", "{}"],
  ]) {
    expect((await world.faults.callExecution(key, "callSupervisor", call, body)).status).toBe(400);
  }
  expect((await world.runCommand(key, "true")).ensured.rebuilt).toBe(false);
});
