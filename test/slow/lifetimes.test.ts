import { describe, expect, it } from "vitest";
import {
  createInput,
  expectOk,
  expectRefusal,
  REFUSE,
  SHELL,
  useWorld,
  waitUntil,
} from "../support/world.ts";

const SECONDS_PER_DAY = 86_400;

describe("with a short ticket and idle limit", () => {
  const world = useWorld({ vars: { POOL_CAPS: '{"lean":2}', TICKET_TTL_MS: "3000", IDLE_LIMIT_MS: "2500" } });
  const waitUntilPoolEmpty = () =>
    waitUntil(
      async () => [(await world.getPoolStatus()).busy, world.stack.sandboxes().length],
      60_000,
    ).toEqual([0, 0]);

  it("an idle sandbox is checkpointed and stopped, even with a detached process", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo work > file");
    const detached = await world.startDetached(key, "echo hello; sleep 600");
    await waitUntilPoolEmpty();
    expect(await world.getDetachedStatus(key, detached)).toMatchObject({ state: "gone" });
    expect(expectOk(await world.api.readLog(key, "detached.log"))).toMatchObject({
      size: 6,
      complete: true,
      truncated: false,
    });
    expect(await world.runCommand(key, "cat file")).toMatchObject({
      receipt: { tail: "work\n" },
      ensured: { rebuilt: false },
    });
  });

  it("a command and a polled process both keep their slots past the ticket's expiry", async () => {
    const [busy, polled] = [world.createKey(), world.createKey()];
    const job = createInput("sleep 7; echo done");
    expectOk(await world.api.startExec(busy, job));
    const process = await world.startDetached(polled, "sleep 5; exit 4");
    await world.faults.resetExecution(busy);
    await world.faults.resetPool("lean");
    const states = new Set();
    await waitUntil(async () => {
      expect(expectRefusal(await world.api.ensureSandbox("outsider", SHELL, REFUSE)).kind).toBe(
        "admission-refused",
      );
      const status = await world.getDetachedStatus(polled, process);
      states.add(status.state);
      return status;
    }).toEqual({ state: "exited", exitCode: 4 });
    expect([...states]).toEqual(["running", "exited"]);
    expect(expectOk(await world.api.execUnderGrant(busy, job)).receipt).toMatchObject({
      exitCode: 0,
      tail: "done\n",
    });
  });

  it("abandoned ensures, some of which fail to boot, never pass the cap and stop without a call", async () => {
    await world.faults.set({ failingBoots: 4 });
    let maxRunning = 0;
    const timer = setInterval(() => {
      maxRunning = Math.max(maxRunning, world.stack.sandboxes().length);
    }, 2);
    const codes = new Set();
    for (const _wave of [1, 2]) {
      const outcomes = await Promise.all(
        Array.from({ length: 20 }, () => world.api.ensureSandbox(world.createKey(), SHELL, REFUSE)),
      );
      for (const outcome of outcomes) codes.add(outcome.ok ? "ok" : outcome.refusal.kind);
    }
    await waitUntilPoolEmpty();
    clearInterval(timer);
    expect(maxRunning).toBeLessThanOrEqual(2);
    expect(codes).toContain("ok");
    expect(codes).toContain("admission-refused");
  });

  it("a boot that keeps failing is refused and frees its slot", async () => {
    await world.faults.set({ failingBoots: 3 });
    expect(expectRefusal(await world.api.ensureSandbox(world.createKey(), SHELL, REFUSE)).kind).toBe(
      "sandbox-unavailable",
    );
    expect(await world.getPoolStatus()).toMatchObject({ busy: 0 });
  });

  it("a stop that cannot save keeps the sandbox until it can", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo work > file");
    await world.faults.set({ r2: true });
    await world.api.admissionRelease(key);
    await waitUntil(
      async () =>
        (await world.faults.inspect(key)).history.filter(({ action }) => action === "failed").length,
    ).toBeGreaterThan(2);
    expect([(await world.getPoolStatus()).busy, world.stack.sandboxes().length]).toEqual([1, 1]);
    await world.faults.set({ r2: false });
    await waitUntilPoolEmpty();
    expect(await world.runShell(key, "cat file")).toBe("work\n");
  });

  it("a release ends the command, saves its work and admits the next waiter", async () => {
    const [key, other, next] = [world.createKey(), world.createKey(), world.createKey()];
    expectOk(await world.api.startExec(other, createInput("sleep 600")));
    const running = world.api.execUnderGrant(key, createInput("echo work > file; sleep 600"));
    await world.waitForFile(key, "file");
    const waited = world.api.admissionWait(next, SHELL);
    await waitUntil(world.getPoolStatus).toMatchObject({ queued: 1 });
    await world.api.admissionRelease(key);
    expect(expectOk(await running).receipt.cancelled).toBe(true);
    expect(await waited).toMatchObject({ admitted: true });
    expectOk(await world.api.ensureSandbox(next, SHELL, { mode: "queue", maxQueueAgeMs: 60_000 }));
    await world.api.abort(next);
    expect(await world.runShell(key, "cat file")).toBe("work\n");
  });
});

describe("with short retention", () => {
  const world = useWorld({
    vars: {
      LOG_RETENTION_DAYS: (1 / SECONDS_PER_DAY).toFixed(8),
      EXECUTION_RETENTION_DAYS: (5 / SECONDS_PER_DAY).toFixed(8),
      IDLE_LIMIT_MS: "4000",
    },
  });

  it("logs and tails expire first, and the whole execution later", async () => {
    const key = world.createKey();
    const request = createInput("seq 100000; echo x >> n");
    expectOk(await world.api.execUnderGrant(key, request));
    expectOk(await world.api.checkpoint(key, "final"));

    await waitUntil(async () => (await world.api.readLog(key, "run.log")).refusal?.code).toBe("not-found");
    await waitUntil(() => world.faults.listObjects(key)).toEqual([expect.stringMatching(/^checkpoints\//)]);
    expect(expectOk(await world.api.execUnderGrant(key, request)).receipt).toMatchObject({
      exitCode: 0,
      deduped: true,
      tail: "",
      truncated: true,
    });
    await waitUntil(() => world.faults.inspect(key)).toBeNull();
    expect([await world.faults.listObjects(key), (await world.api.listSandboxes()).sandboxes]).toEqual([
      [],
      [],
    ]);
  });
});
