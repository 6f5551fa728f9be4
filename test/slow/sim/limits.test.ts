import { expect, test } from "vitest";
import { LIMITS } from "../../../src/contract/index.ts";
import { HOUR_MS, SHELL, useScript } from "../../sim/scripted.ts";

// The limits that take long to reach on a real stack.

const script = useScript();
const { call, command } = script;

/** Changes an actor's tables behind its back, and restarts it. */
async function store(namespace, name, statement) {
  const actor = namespace.actors.get(name);
  actor.storage.api.sql.exec(statement);
  await script.pass(100);
  actor.reset();
}

test("a call past waitingCallsPerKey is refused at once, and an abort still gets through", async () => {
  expect(await call("startExec", command(HOUR_MS))).toMatchObject({ ok: true });
  const waiting = Array.from({ length: LIMITS.waitingCallsPerKey }, () =>
    script.send("execUnderGrant", command(1)),
  );
  await script.pass(100);
  const since = script.world.clock.now;
  expect((await call("execUnderGrant", command(1))).refusal.code).toBe("limit-exceeded");
  expect(script.world.clock.now - since).toBeLessThan(100);
  expect(await call("abort")).toMatchObject({ ok: true });
  expect(new Set((await Promise.all(waiting)).map(({ refusal }) => refusal.code))).toEqual(
    new Set(["cancelled"]),
  );
});

test("a command past runsPerKey is refused, and old receipts still replay", async () => {
  const first = command(1);
  await call("execUnderGrant", first);
  await store(
    script.world.env.EXECUTIONS,
    script.sandbox.id,
    `UPDATE runs SET seq = ${LIMITS.runsPerKey - 1}`,
  );
  expect(await call("execUnderGrant", command(1))).toMatchObject({ ok: true });
  expect((await call("execUnderGrant", command(1))).refusal.code).toBe("limit-exceeded");
  expect((await call("execUnderGrant", first)).receipt.deduped).toBe(true);
});

test("a command past receiptBytesPerKey is refused, and the sandbox can still be saved", async () => {
  await call("execUnderGrant", command(1));
  script.actor.storage.api.sql.databaseSize = LIMITS.receiptBytesPerKey;
  expect((await call("execUnderGrant", command(1))).refusal.code).toBe("limit-exceeded");
  expect(await call("checkpoint", "final")).toEqual({ ok: true });
});

test("a waiter past waitersPerPool is refused, and those in the queue keep their positions", async () => {
  await call("admissionEnqueue", SHELL);
  await store(
    script.world.env.POOLS,
    "lean",
    `WITH RECURSIVE more(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM more WHERE n < ${LIMITS.waitersPerPool})
     INSERT INTO entries SELECT n, n, consumer, n, enqueued_at, seen_at, NULL FROM more, entries`,
  );
  expect(await call("admissionEnqueue", SHELL)).toMatchObject({ position: 0 });
  script.sandbox = script.world.sandbox("dispatcher", "one more");
  await expect(call("admissionEnqueue", SHELL)).rejects.toThrow(`${LIMITS.waitersPerPool} waiters`);
});

test("a name past namedCheckpointsPerKey is refused, and an old one can still be replaced", async () => {
  await call("ensureSandbox", SHELL, { mode: "refuse" });
  for (let n = 0; n < LIMITS.namedCheckpointsPerKey; n++)
    expect((await call("saveCheckpoint", `n${n}`)).ok).toBe(true);
  expect((await call("saveCheckpoint", "one more")).refusal.code).toBe("limit-exceeded");
  expect((await call("saveCheckpoint", "n0")).ok).toBe(true);
});

test("a workspace past checkpointedTreesPerKey is refused, and no checkpoint is deleted for it", async () => {
  for (let version = 0; version < 10; version++) await call("execUnderGrant", command(1, { version }));
  await store(
    script.world.env.EXECUTIONS,
    script.sandbox.id,
    `WITH RECURSIVE more(n) AS (SELECT 11 UNION ALL SELECT n + 1 FROM more WHERE n < ${LIMITS.checkpointedTreesPerKey})
     INSERT INTO trees SELECT n, n, NULL FROM more`,
  );
  expect((await call("ensureSandbox", { version: 10 }, { mode: "refuse" })).refusal.code).toBe(
    "limit-exceeded",
  );
  expect(await call("ensureSandbox", { version: 0 }, { mode: "refuse" })).toMatchObject({ ok: true });
  expect((await call("listCheckpoints")).checkpoints).toHaveLength(10);
});
