import { expect, test } from "vitest";
import { expectOk, useWorld, waitForFileCommand, waitUntil } from "../support/world.ts";
import { callWorker, waitForWorkflowOutput } from "./kit/support.ts";

const world = useWorld({
  vars: { POOL_CAPS: '{"lean":1}' },
  workers: {
    ci: {
      main: "test/slow/workflows.worker.ts",
      services: { SUBSTRATE: "DispatcherFacade" },
      workflows: { BUILDS: "Build" },
    },
  },
});
const sendAction = (id, action, body) => callWorker(world.stack, "ci", `/${id}/${action}`, body);
const getOutput = (id) => waitForWorkflowOutput(world.stack, "ci", `/${id}`);
const createCountCommand = (file) => `echo >> ${file}; wc -l < ${file}`;
const waitUntilRunning = (id, name) =>
  waitUntil(async () => expectOk(await world.api.execStatus(id, `${id}/${name}`)).status.state).toBe(
    "running",
  );

test("a replay runs no command again, and a restart runs each from its step on", async () => {
  const id = world.createKey();
  const commands = {
    install: createCountCommand("installs"),
    test: `${createCountCommand("tests")}; ${waitForFileCommand("go")}`,
  };
  await sendAction(id, "create", { commands, joinMs: 50 });
  await waitUntilRunning(id, "test");
  await sendAction(id, "pause");
  await waitUntil(async () => (await sendAction(id, "status")).status).toBe("paused");
  await sendAction(id, "resume");
  await world.touchFromHost("/workspace/go");
  const replayed = await getOutput(id);
  expect(replayed.entries).toBeGreaterThan(1);
  expect(replayed.tails).toEqual(["1\n", "1\n"]);

  await sendAction(id, "restart");
  expect((await getOutput(id)).tails).toEqual(["2\n", "2\n"]);
  await sendAction(id, "restart", { from: { name: "test: begin" } });
  expect((await getOutput(id)).tails).toEqual(["2\n", "3\n"]);
  expect(expectOk(await world.api.execStatus(id, `${id}/test#3`)).status.state).toBe("finished");
  expect(await world.readLog(id, "test.log")).toBe("1\n2\n3\n");
});

test("a superseded build gives up its slot, or its queue position, to the next", async () => {
  const [running, waiting, latest] = [world.createKey(), world.createKey(), world.createKey()];
  await sendAction(running, "create", { commands: { test: "echo began; sleep 600" } });
  await waitUntil(() => world.readLog(running, "test.log").catch(() => "")).toBe("began\n");
  await sendAction(waiting, "create", { commands: { test: "echo ran" } });
  await waitUntil(() => world.getPoolStatus()).toMatchObject({ busy: 1, queued: 1 });
  for (const id of [waiting, running]) {
    await sendAction(id, "terminate");
    expectOk(await world.api.abort(id));
  }
  await sendAction(latest, "create", { commands: { test: "echo ran" } });
  expect((await getOutput(latest)).tails).toEqual(["ran\n"]);
  expect(await world.getPoolStatus()).toMatchObject({ busy: 0, queued: 0 });
  expect(world.stack.sandboxes()).toEqual([]);
  expect(await world.readLog(running, "test.log")).toContain("began\n");
  expect(expectOk(await world.api.execStatus(waiting, `${waiting}/test`)).status.state).toBe("absent");
});
