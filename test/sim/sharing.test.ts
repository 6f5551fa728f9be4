import { beforeEach, describe, expect, test } from "vitest";
import { LIMITS } from "../../src/contract/index.ts";
import { HOUR_MS, SHELL, useScript } from "./scripted.ts";

// Orders of events around shared objects that random histories seldom reach.

const script = useScript();
const { call, command, settled } = script;
const WARM = { ...SHELL, template: "warm" };
const DAY_MS = 24 * HOUR_MS;

const api = () => script.sandbox.api;
const consumer = () => script.world.env.CONSUMERS.getByName("dispatcher");
const archives = () => [...script.world.bucket.objects.keys()].filter((key) => key.endsWith(".tar.zst"));
const start = (key) => api().ensureSandbox(key, WARM, { mode: "refuse" });

/** Leaves a template that no key holds. */
async function saveTemplate() {
  script.world.caps.lean = 3;
  await call("execUnderGrant", command(1));
  expect(await call("saveTemplate", "warm")).toMatchObject({ ok: true });
  await call("destroy");
}

test("a template outlives the expiry of its key, and a fork's expiry frees what only it held", async () => {
  await call("execUnderGrant", command(1));
  await call("saveCheckpoint", "ready");
  await call("saveTemplate", "warm");
  await call("fork", "ready", "fork");
  await script.pass(170 * DAY_MS);
  await settled(api().listCheckpoints("fork"));
  await script.pass(20 * DAY_MS);
  expect((await settled(api().listSandboxes())).sandboxes).toMatchObject([{ key: "fork" }]);
  expect(await settled(start("new"))).toMatchObject({ source: "template" });
  await settled(api().destroy("new"));
  await settled(api().deleteTemplate("warm"));
  await script.pass(HOUR_MS);
  expect(archives()).toHaveLength(1);
  await script.pass(170 * DAY_MS);
  expect(archives()).toEqual([]);
});

test("a template that is deleted between being found and being held gives a fresh workspace", async () => {
  await saveTemplate();
  const actor = script.world.env.CONSUMERS.actors.get("dispatcher");
  let deleteNow;
  script.world.listen({
    newConsumerActor: (_, instance) => {
      deleteNow = () => instance.deleteTemplate("warm");
    },
    returned: (_, { method }) => method === "template" && deleteNow(),
  });
  actor.reset();
  expect(await settled(start("new"))).toMatchObject({ ok: true, source: "empty" });
  await settled(api().abort("new"));
  await script.pass(HOUR_MS);
  expect(archives()).toEqual([]);
});

test("a key that restarts as its hold is granted gives it back", async () => {
  await call("execUnderGrant", command(1));
  await call("saveCheckpoint", "ready");
  const { id } = script.world.sandbox("dispatcher", "fork");
  script.world.listen({
    replied: (_, { method, args }) =>
      method === "declare" &&
      args[1].borrowed.length > 0 &&
      script.world.env.EXECUTIONS.actors.get(id).reset(),
  });
  expect(await call("fork", "ready", "fork")).toMatchObject({ ok: false });
  await call("destroy");
  await script.pass(HOUR_MS / 4);
  expect(archives()).toEqual([]);
});

test("a late declaration neither drops a hold nor brings one back", async () => {
  const declare = (epoch, own) =>
    settled(consumer().declare("id", { epoch, own, borrowed: [], released: [] }));
  const held = () => settled(consumer().filterReferenced(["object"]));
  await declare(2, ["object"]);
  expect(await declare(1, [])).toEqual({ outdatedBy: 2 });
  expect(await held()).toEqual(["object"]);
  await declare(4, []);
  expect(await declare(3, ["object"])).toEqual({ outdatedBy: 4 });
  expect(await held()).toEqual([]);
});

test("a deletion that R2 fails is tried again", async () => {
  await saveTemplate();
  script.injectFault("requestLost", "R2.delete", 10);
  await settled(api().deleteTemplate("warm"));
  await script.pass(1000);
  expect(archives()).toHaveLength(1);
  await script.pass(HOUR_MS);
  expect(archives()).toEqual([]);
});

test("a template past templatesPerConsumer is refused, and a name in use is still replaced", async () => {
  await saveTemplate();
  script.world.env.CONSUMERS.actors.get("dispatcher").storage.api.sql.exec(
    `WITH RECURSIVE n(i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < ${LIMITS.templatesPerConsumer})
       INSERT INTO templates SELECT i, info, shared FROM n, templates`,
  );
  await call("execUnderGrant", command(1));
  expect((await call("saveTemplate", "one more")).refusal.code).toBe("limit-exceeded");
  expect(await call("saveTemplate", "warm")).toMatchObject({ ok: true });
});

test("a key whose changes were lost gives no template", async () => {
  await call("execUnderGrant", command(1));
  await call("saveCheckpoint", "older");
  await call("execUnderGrant", command(1));
  script.container.kill(0);
  await script.pass(1000);
  expect((await call("saveTemplate", "warm")).refusal.code).toBe("workspace-lost");
});

describe("a fork of @latest", () => {
  const forkLatest = (newKey = "fork") => call("fork", "@latest", newKey);
  const getRefusalCode = async () => (await forkLatest()).refusal?.code;

  /** Boots `key`, and returns the jobs whose files are in its workspace. */
  async function listWorkspaceJobs(key) {
    await settled(api().ensureSandbox(key, SHELL, { mode: "refuse" }));
    const { marks } = script.world.getContainer(script.world.sandbox("dispatcher", key).id).instance
      .workspace;
    return marks.filter((mark) => !mark.includes("."));
  }

  beforeEach(async () => {
    script.world.caps.lean = 3;
    await call("execUnderGrant", command(1));
    await call("saveCheckpoint", "first");
  });

  test("is refused for a running key only while it has unsaved changes", async () => {
    expect(await forkLatest("unchanged")).toEqual({ ok: true });
    await call("execUnderGrant", command(1));
    expect(await getRefusalCode()).toBe("unsaved-changes");
  });

  test("is refused after the container was lost, until an abort", async () => {
    await call("execUnderGrant", command(1));
    script.container.kill(0);
    await script.pass(1000);
    expect(await getRefusalCode()).toBe("workspace-lost");
    await script.pass(HOUR_MS);
    expect(await getRefusalCode()).toBe("workspace-lost");
    await call("abort");
    expect(await forkLatest()).toEqual({ ok: true });
    expect(await listWorkspaceJobs("fork")).toEqual(["job 0"]);
  });

  test("is not found for an unused key, an unsaved workspace or a finished key", async () => {
    expect((await settled(api().fork("unused", "@latest", "fork"))).refusal.code).toBe("not-found");
    await call("ensureSandbox", { version: 2 }, { mode: "refuse" });
    expect(await getRefusalCode()).toBe("not-found");
    await call("finish");
    expect(await getRefusalCode()).toBe("not-found");
  });

  test("does not overwrite newKey when it is repeated after a later save", async () => {
    await forkLatest();
    await call("execUnderGrant", command(1));
    await call("checkpoint", "final");
    expect(await getRefusalCode()).toBe("already-exists");
    expect(await listWorkspaceJobs("fork")).toEqual(["job 0"]);
  });

  test("uses a checkpoint that has that name", async () => {
    await call("saveCheckpoint", "@latest");
    await call("execUnderGrant", command(1));
    await call("checkpoint", "final");
    expect(await forkLatest()).toEqual({ ok: true });
    expect(await listWorkspaceJobs("fork")).toEqual(["job 0"]);
  });

  test("can be saved as a template before it boots", async () => {
    await forkLatest();
    expect(await settled(api().saveTemplate("fork", "warm"))).toMatchObject({ ok: true });
    expect(await settled(start("new"))).toMatchObject({ source: "template" });
  });
});

describe("a template's sequence", () => {
  const saveFrom = (key, sequence) => api().saveTemplate(key, "warm", { sequence });
  const getTemplate = async () => (await settled(api().listTemplates())).templates[0];

  beforeEach(async () => {
    script.world.caps.lean = 3;
    for (const key of ["first", "second"]) await settled(start(key));
  });

  test.for([
    [1, 2, "second"],
    [2, 2, "second"],
    [1, 0, "first"],
    [undefined, 0, "second"],
    [2, undefined, "second"],
  ])("of %s and then %s keeps the %s save", async ([firstSequence, secondSequence, expectedKey]) => {
    await settled(saveFrom("first", firstSequence));
    const outcome = await settled(saveFrom("second", secondSequence));
    const template = await getTemplate();
    const isSuperseded = expectedKey === "first";
    expect([template.key, template.sequence]).toEqual([
      expectedKey,
      isSuperseded ? firstSequence : secondSequence,
    ]);
    expect(outcome).toEqual({ ok: true, template, ...(isSuperseded && { superseded: true }) });
  });

  test("takes precedence over createdAt when the higher one's request is delayed", async () => {
    await settled(saveFrom("first", 1));
    const { info, shared } = await settled(consumer().template("warm"));
    const delayed = { ...info, sequence: 2, createdAt: info.createdAt - 1 };
    await settled(consumer().saveTemplate({ info: delayed, shared }));
    expect(await getTemplate()).toEqual(delayed);
  });

  test.for([
    [{ sequence: "7" }, 'options.sequence must be a whole number from 0 to 9007199254740991; got "7"'],
    [{ sequence: Number.NaN }, "got NaN"],
    [{ sequence: -1 }, "got -1"],
    [{ buildNumber: 7 }, "options.buildNumber is not a field; use sequence"],
    [7, "options must be an object"],
  ])("is refused as %j", async ([options, reason]) => {
    const { refusal } = await settled(api().saveTemplate("first", "warm", options));
    expect(refusal).toMatchObject({ code: "invalid-input", reason: expect.stringContaining(reason) });
  });
});
