import { text } from "node:stream/consumers";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { startGitOrigin } from "../../../local/git-origin.ts";
import { createRef, RECIPE, startHarness, waitForCondition } from "./harness.ts";

const SECRETS = {
  TICKET_SECRET: "a-ticket-secret-that-must-never-be-shown",
  GITHUB_TOKEN: "a-github-token-that-must-never-be-shown",
};

let git;
let harness;
beforeAll(async () => {
  git = await startGitOrigin({ "acme/app": { "README.md": "hi" } });
  harness = await startHarness({
    origins: { "github.com": git.url },
    vars: { ...SECRETS, POOL_CAPS: '{"lean": 2}', CONTAINERS_CEILING: "12" },
  });
});
afterEach(() => harness.releaseAll());
afterAll(() => Promise.all([harness.stack.stop(), git.stop()]));

const getLeanPool = async () => (await harness.admin.listPools()).pools[0];
const getTimelineSteps = async (key) =>
  (await harness.admin.getExecution(createRef(key))).timeline.map(({ type, action }) =>
    `${type} ${action ?? ""}`.trim(),
  );

describe("the inspector", () => {
  test("shows what an execution did and is doing, and no secret, ticket or env value", async () => {
    const recipe = { version: 1, repo: { owner: "acme", name: "app" }, profiles: ["private-repo-read"] };
    const env = { PASSWORD: "an-env-value-that-must-never-be-shown" };
    await harness.runCommand("busy", "curl -s https://unlisted.example/x; exit 3", { recipe, env });
    await harness.facade.startDetached("busy", {
      recipe,
      env,
      command: "sleep 600",
      idempotencyKey: "server",
      logPath: "server.log",
    });
    await harness.startJob("busy", "sleep 500", { recipe, env });
    await waitForCondition(async () => (await getTimelineSteps("busy")).includes("denial"));

    const execution = await harness.admin.getExecution(createRef("busy"));
    expect(execution).toMatchObject({
      state: "busy",
      pool: "lean",
      tree: { repo: "acme/app" },
      fences: [{ granted: expect.arrayContaining(["github.com"]) }],
      commands: [{ command: "sleep 500", state: "running" }, { exitCode: 3 }],
      processes: [{ command: "sleep 600", status: { state: "running" } }],
      denials: [{ host: "unlisted.example", path: "/x" }],
      allowed: expect.arrayContaining([
        expect.objectContaining({ host: "github.com", credential: "GITHUB_TOKEN" }),
      ]),
    });
    expect((await getTimelineSteps("busy")).filter((step) => step !== "denial").reverse()).toEqual([
      "admission admitted",
      "boot started",
      "command started",
      "command finished",
      "process started",
      "command started",
    ]);
    const { executions } = await harness.admin.listExecutions({ running: true });
    expect(executions).toMatchObject([
      { key: "busy", slot: { pool: "lean" }, activity: { running: { command: "sleep 500" }, denials: 1 } },
    ]);

    await waitForCondition(() => harness.stack.logs().some((line) => line.includes('"message":"denial"')));
    const shown = JSON.stringify([
      execution,
      executions,
      await harness.admin.listPools(),
      harness.stack.logs(),
    ]);
    expect(shown).not.toMatch(/never-be-shown|signature/);
  });

  test("returns 404 for an unknown key, and boots nothing for a stopped one", async () => {
    await harness.runCommand("stopped", "echo kept");
    await harness.admin.abort(createRef("stopped"));
    expect(await harness.admin.getExecution(createRef("stopped"))).toMatchObject({ state: "stopped" });
    expect(await text((await harness.admin.openLog(createRef("stopped"), { follow: true })).body)).toBe(
      "kept\n",
    );
    for (const call of ["getExecution", "abort", "checkpoint", "cancel", "getExecution"]) {
      await expect(harness.admin[call](createRef("Stopped"))).rejects.toMatchObject({ status: 404 });
    }
    expect((await harness.admin.listExecutions({ contains: "stopped" })).executions).toMatchObject([
      { key: "stopped" },
    ]);
    expect([harness.stack.sandboxes(), (await getLeanPool()).holders]).toEqual([[], []]);
  });

  test("reaches any key, and pages through them all", async () => {
    const keys = ["k/a/../logs", "k%2F%25 ?#+&", "k<b>漢\\\n", ".."];
    for (const key of keys) {
      await harness.runCommand(key, "true");
      expect((await harness.admin.getExecution(createRef(key))).key).toBe(key);
      await harness.admin.abort(createRef(key));
    }
    for (const key of keys.slice(0, -1)) {
      expect(
        (await (await harness.request(`/admin/executions/dispatcher/${encodeURIComponent(key)}`)).json()).key,
      ).toBe(key);
    }
    await harness.stack.facade("fractalbot").ensureSandbox("k", RECIPE, { mode: "refuse" });
    const paged = [];
    let cursor;
    do {
      const page = await harness.admin.listExecutions({ contains: "K", limit: 1, cursor });
      paged.push(...page.executions.map(({ key }) => key));
      cursor = page.cursor;
    } while (cursor);
    expect(paged).toEqual([...keys.slice(0, -1).sort(), "k"]);
    expect((await harness.admin.listExecutions({ pool: "task" })).executions).toMatchObject([
      { consumer: "fractalbot" },
    ]);
  });

  test("serves a log whole or from its end, as bytes that no browser will run", async () => {
    await harness.runCommand("long", "seq 1 400000");
    const reply = await harness.request("/admin/executions/dispatcher/long/logs?path=run.log");
    expect(Object.fromEntries(reply.headers)).toMatchObject({
      "content-type": "application/octet-stream",
      "x-content-type-options": "nosniff",
    });
    expect((await reply.text()).split("\n")).toHaveLength(400_001);
    expect(await text((await harness.admin.openLog(createRef("long"), { tail: 7 })).body)).toBe("400000\n");
  });

  test.each([
    ["GET", "executions?limit=0", undefined, 400, "limit must be a number from 1 to 200"],
    ["GET", "executions?cursor=nonsense", undefined, 400, "cursor must come from an earlier page"],
    ["GET", "executions/nobody/x", undefined, 404, "consumer must be one of"],
    ["POST", "pools/huge/drain", undefined, 400, "pool must be one of lean, browser, agent, task"],
    ["PATCH", "pools/caps", "{", 400, "body must be JSON"],
    ["PATCH", "pools/caps", '{"lean": 1.5}', 400, "body.lean must be a whole number"],
    ["POST", "explain", " ".repeat(70_000), 413, "body must be at most"],
  ])("names what is wrong with %s %s", async (method, path, body, status, error) => {
    const reply = await harness.request(`/admin/${path}`, { method, body });
    expect([reply.status, (await reply.json()).error]).toEqual([status, expect.stringContaining(error)]);
  });
});

describe("an operator", () => {
  test("cancels a command and checkpoints its sandbox, and both are recorded under their name", async () => {
    await harness.runCommand("work", "echo saved > file");
    await harness.startJob("work", "sleep 600");
    expect(await harness.admin.cancel(createRef("work"))).toMatchObject({ cancelled: true });
    await harness.admin.checkpoint(createRef("work"));
    const { state, timeline } = await harness.admin.getExecution(createRef("work"));
    expect(state).toBe("stopped");
    expect(timeline.filter(({ type }) => type === "operator")).toMatchObject([
      { action: "checkpoint", by: "tester (token)" },
      { action: "cancel", by: "tester (token)" },
    ]);
    expect((await harness.runCommand("work", "cat file")).receipt.tail).toBe("saved\n");
  });

  test("frees the slot of a key that was admitted and never booted", async () => {
    await harness.facade.admissionAttempt("idle holder", RECIPE);
    await harness.admin.abort(createRef("idle holder"));
    expect((await getLeanPool()).holders).toEqual([]);
  });

  test("drains a pool, removes a waiter and resumes", async () => {
    await harness.admin.setDraining("lean", true);
    for (const key of ["first", "second"])
      expect(await harness.facade.admissionAttempt(key, RECIPE)).toMatchObject({ admitted: false });
    await harness.admin.removeWaiter("lean", createRef("first"));
    await expect(harness.admin.removeWaiter("lean", createRef("first"))).rejects.toMatchObject({
      status: 404,
    });
    expect((await getLeanPool()).line).toMatchObject([{ key: "second", position: 0 }]);
    await harness.admin.setDraining("lean", false);
    expect(await harness.facade.admissionAttempt("second", RECIPE)).toMatchObject({ admitted: true });
    expect((await harness.admin.listActions()).actions.slice(0, 3).map(({ action }) => action)).toEqual([
      "resume",
      "remove-waiter",
      "drain",
    ]);
  });

  test("moves slots between pools, and never past the ceiling", async () => {
    const getCaps = async () => (await harness.admin.listPools()).pools.map(({ cap }) => cap);
    await expect(harness.admin.setCaps({ lean: 3 })).rejects.toThrow(
      "13, which is over CONTAINERS_CEILING (12)",
    );
    await harness.admin.setCaps({ lean: 3, task: 2 });
    const race = await Promise.allSettled([
      harness.admin.setCaps({ browser: 4 }),
      harness.admin.setCaps({ agent: 4 }),
    ]);
    expect(race.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);

    const before = await getCaps();
    for (const key of ["a", "b", "c"])
      expect(await harness.facade.admissionAttempt(key, RECIPE)).toMatchObject({ admitted: true });
    await expect(harness.admin.setCaps({ lean: 2, task: 3 })).rejects.toThrow("13 sandboxes could then run");
    expect(await getCaps()).toEqual(before);
    await harness.releaseAll();
    await harness.admin.setCaps({ lean: null, browser: null, agent: null, task: null });
    expect(await getCaps()).toEqual([2, 3, 3, 4]);
  });
});

test("metrics are in Prometheus's format, and count what happened", async () => {
  const facade = harness.stack.facade("dispatcher");
  const recipe = { version: 1, repo: { owner: "acme", name: "app" }, profiles: ["browser-fetch"] };
  await facade.admissionAttempt("measured", recipe);
  const metrics = await waitForCondition(async () => {
    const body = await (await harness.request("/admin/metrics")).text();
    return (
      body.includes('substrate_events_total{pool="browser",type="admission",action="admitted"} 1') && body
    );
  });
  for (const line of metrics.trimEnd().split("\n"))
    expect(line).toMatch(/^# (HELP|TYPE) \w+ .+$|^\w+(\{(\w+="[^"]*",?)+\})? [\d.e-]+$/);
  expect(metrics.split("\n")).toEqual(
    expect.arrayContaining([
      'substrate_pool_busy{pool="browser"} 1',
      'substrate_consumer_busy{pool="browser",consumer="dispatcher"} 1',
      'substrate_admission_wait_seconds_bucket{pool="browser",le="0.01"} 1',
      'substrate_admission_wait_seconds_bucket{pool="browser",le="+Inf"} 1',
      'substrate_admission_wait_seconds_count{pool="browser"} 1',
    ]),
  );
});
