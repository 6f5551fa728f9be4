import { evictDurableObject, runDurableObjectAlarm } from "cloudflare:test";
import { env, exports } from "cloudflare:workers";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { getPoolStub } from "../../../src/actors/addresses.ts";
import { createSandboxName } from "../../../src/actors/names.ts";

const api = exports.FractalbotFacade;
const RECIPE = { version: 1 };
const getPool = () => getPoolStub(env, "task");
const getStatus = async () => (await api.poolStatus()).pools.find((entry) => entry.pool === "task");
const attempt = (key) => api.admissionAttempt(key, RECIPE);
const enqueue = (key) => api.admissionEnqueue(key, RECIPE);
const getRefusal = async (key, admission) => (await api.ensureSandbox(key, RECIPE, admission)).refusal;
const claim = (key, epoch) =>
  getPool().claim(createSandboxName("fractalbot", key), epoch, { mode: "refuse" });
const advanceSeconds = (seconds) => vi.setSystemTime(Date.now() + seconds * 1000);

beforeEach(async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  await getPool().setCap(1);
});

afterEach(async () => {
  const { holders, line: waiters } = await getPool().inspect();
  for (const { key } of [...waiters, ...holders]) {
    await getPool().stopped(createSandboxName("fractalbot", key).id, Number.MAX_SAFE_INTEGER);
    await api.admissionRelease(key);
  }
  vi.useRealTimers();
});

describe("the wait queue", () => {
  it("admits in order, and gives each waiter its correct position across a restart", async () => {
    for (const key of ["a", "b", "c", "d", "b"]) await enqueue(key);
    expect(await attempt("b")).toEqual({ admitted: false, pool: "task", position: 1, poolBusy: 0, cap: 1 });
    expect(await attempt("a")).toEqual({ admitted: true, expiresAt: Date.now() + 600_000 });
    await api.admissionRelease("c");
    await evictDurableObject(getPool());
    expect([await enqueue("a"), await enqueue("d")].map(({ position }) => position)).toEqual([0, 1]);
    expect(await getStatus()).toEqual({
      pool: "task",
      cap: 1,
      busy: 1,
      queued: 2,
      byConsumer: { fractalbot: 1 },
    });
    await api.admissionRelease("a");
    expect([(await attempt("d")).admitted, (await attempt("b")).admitted]).toEqual([false, true]);
  });

  it("admits any waiter whose rank is below the free slots", async () => {
    await getPool().setCap(2);
    for (const key of ["a", "b", "c"]) await enqueue(key);
    expect([
      (await attempt("b")).admitted,
      (await attempt("c")).admitted,
      (await attempt("a")).admitted,
    ]).toEqual([true, false, true]);
  });

  it("skips an inactive waiter, and restores its position at its next heartbeat", async () => {
    await attempt("holder");
    for (const key of ["inactive", "b"]) await enqueue(key);
    advanceSeconds(99);
    expect((await attempt("b")).position).toBe(1);
    advanceSeconds(1);
    expect((await attempt("b")).position).toBe(0);
    expect([(await attempt("inactive")).position, (await attempt("b")).position]).toEqual([0, 1]);
  });

  it("wakes a long poll when its key can be admitted, and ends one that times out or is released", async () => {
    await attempt("holder");
    expect(await api.admissionWait("a", RECIPE, { timeoutMs: 1 })).toMatchObject({
      admitted: false,
      position: 0,
    });
    const [first, second] = [api.admissionWait("a", RECIPE), api.admissionWait("b", RECIPE)];
    await expect.poll(getStatus).toMatchObject({ queued: 2 });
    await api.admissionRelease("holder");
    expect(await first).toMatchObject({ admitted: true });
    await api.admissionRelease("b");
    expect([(await second).admitted, (await getStatus()).queued]).toEqual([false, 0]);
  });
});

describe("refuse mode", () => {
  it("never overtakes a live waiter, never enqueues, and leaves the key's position unchanged", async () => {
    for (const key of ["a", "b"]) await enqueue(key);
    expect(await getRefusal("late", { mode: "refuse" })).toEqual({
      kind: "admission-refused",
      pool: "task",
      poolBusy: 0,
      cap: 1,
      retryAfterMs: 5000,
    });
    expect(await getRefusal("b", { mode: "refuse" })).toMatchObject({ position: 1 });
    expect((await getPool().inspect()).line.map(({ key }) => key)).toEqual(["a", "b"]);
  });

  it("leaves no waiter in the queue after a refused exec", async () => {
    await attempt("holder");
    const exec = await api.execUnderGrant("refused", {
      recipe: RECIPE,
      command: "true",
      idempotencyKey: "1",
      logPath: "log",
    });
    expect(exec.refusal.kind).toBe("admission-refused");
    await api.admissionRelease("holder");
    expect((await attempt("next")).admitted).toBe(true);
  });
});

describe("queue mode", () => {
  const queue = { mode: "queue", maxQueueAgeMs: 60_000 };

  it("enqueues the key and refuses, then times out and removes the waiter", async () => {
    expect(await getRefusal("a", queue)).toMatchObject({
      kind: "admission-refused",
      position: 0,
      queuedForMs: 0,
    });
    await getPool().setDraining(true);
    advanceSeconds(59);
    expect(await getRefusal("a", queue)).not.toHaveProperty("timedOut");
    advanceSeconds(1);
    expect(await getRefusal("a", queue)).toMatchObject({ timedOut: true, queuedForMs: 60_000 });
    await getPool().setDraining(false);
    expect(await getStatus()).toMatchObject({ queued: 0, busy: 0 });
  });
});

describe("a slot", () => {
  it("that was never claimed is renewed by an attempt and expires by alarm", async () => {
    await attempt("a");
    advanceSeconds(599);
    await attempt("a");
    advanceSeconds(599);
    expect(await getStatus()).toMatchObject({ busy: 1 });
    advanceSeconds(1);
    expect(await runDurableObjectAlarm(getPool())).toBe(true);
    expect(await getStatus()).toMatchObject({ busy: 0 });
  });

  it("that was claimed is freed only by its Execution's stop report", async () => {
    const { id } = createSandboxName("fractalbot", "a");
    await claim("a", 5);
    expect(await getPool().release(id)).toBe(true);
    await getPool().stopped(id, 4);
    expect((await claim("a", 4)).ok).toBe(false);
    advanceSeconds(601);
    expect(await getStatus()).toMatchObject({ busy: 1 });
    await runDurableObjectAlarm(getPool());
    await expect.poll(getStatus).toMatchObject({ busy: 0 });
  });

  it("that was reserved survives a stop that was already in progress", async () => {
    await claim("a", 1);
    await attempt("a");
    await getPool().stopped(createSandboxName("fractalbot", "a").id, 1);
    expect((await getPool().inspect()).holders).toMatchObject([{ key: "a", state: "admitted" }]);
  });
});
