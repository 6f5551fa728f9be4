import { describe, expect, it } from "vitest";
import { createInput, expectOk, useWorld, waitUntil } from "../../support/world.ts";

const world = useWorld();

describe("a detached process", () => {
  it("serves a later command on localhost", async () => {
    const key = world.createKey();
    await world.startDetached(
      key,
      `node -e 'require("http").createServer((_, r) => r.end("hi")).listen(3000)'`,
    );
    expect(await world.api.waitForPort(key, 3000)).toEqual({ ok: true, listening: true });
    for (const _ of [1, 2])
      expect(await world.runCommand(key, "curl -s localhost:3000")).toMatchObject({
        receipt: { tail: "hi" },
        killed: 0,
      });
  });

  it("starts once for two calls at once", async () => {
    const key = world.createKey();
    const request = createInput("echo x >> n");
    const [first, second] = await Promise.all([1, 2].map(() => world.api.startDetached(key, request)));
    expect([expectOk(first).process, first.deduped]).toEqual([second.process, !second.deduped]);
    await waitUntil(() => world.getDetachedStatus(key, first.process)).toEqual({
      state: "exited",
      exitCode: 0,
    });
    expect(await world.api.startDetached(key, request)).toMatchObject({
      process: first.process,
      deduped: true,
    });
    expect(await world.runShell(key, "cat n")).toBe("x\n");
  });

  it("keeps the daemons that it forks, until it is stopped", async () => {
    const key = world.createKey();
    const process = await world.startDetached(key, "(setsid sleep 600 &); exit 4");
    await waitUntil(() => world.getDetachedStatus(key, process)).toEqual({ state: "exited", exitCode: 4 });
    for (const _ of [1, 2])
      expect(await world.runCommand(key, "pgrep -c -x sleep")).toMatchObject({
        receipt: { tail: "1\n" },
        killed: 0,
      });
    expect(await world.api.stopDetached(key, process.id)).toEqual({ ok: true, stopped: true });
    expect(await world.api.stopDetached(key, process.id)).toEqual({ ok: true, stopped: false });
    expect(await world.getDetachedStatus(key, process)).toEqual({ state: "exited", exitCode: 4 });
    expect(await world.runShell(key, "pgrep -c -x sleep")).toBe("0\n");
  });

  it("never reports success after a signal, and adds nothing to its log", async () => {
    const key = world.createKey();
    const process = await world.startDetached(key, "echo last; kill -9 $$");
    await waitUntil(() => world.getDetachedStatus(key, process)).toEqual({ state: "exited", exitCode: 137 });
    expect(await world.readLog(key, "detached.log")).toBe("last\n");
  });

  it("outlives a reset of its actor, and is gone with its container", async () => {
    const key = world.createKey();
    const process = await world.startDetached(key, "sleep 600");
    await world.faults.resetExecution(key);
    expect(await world.getDetachedStatus(key, process)).toEqual({ state: "running" });
    await world.killContainers();
    await waitUntil(() => world.getDetachedStatus(key, process)).toMatchObject({ state: "gone" });
    expect(await world.getDetachedStatus(key, { id: "never-started" })).toEqual({
      state: "gone",
      reason: "no such process",
    });
  });
});
