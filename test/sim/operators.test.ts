import { expect, test } from "vitest";
import { HOUR_MS, SHELL, useScript } from "./scripted.ts";

const MINUTE_MS = 60_000;
const DAY_MS = 24 * HOUR_MS;

const script = useScript();
const lean = () => script.world.env.POOLS.getByName("lean");

test("sandbox-hours count a container's time under each day that it ran on, through a restart of the pool", async () => {
  const { clock } = script.world;
  const firstDay = clock.now;
  const minutesSince = async (day) =>
    Math.round((await script.settled(lean().usageSince(day))).dispatcher / MINUTE_MS);
  await script.pass(DAY_MS - 20 * MINUTE_MS);
  await script.call(
    "startExec",
    script.command(2 * HOUR_MS, SHELL, { quiet: true, flags: { timeoutMs: 3 * HOUR_MS } }),
  );
  await script.pass(50 * MINUTE_MS);
  script.world.env.POOLS.actors.get("lean").reset();
  expect([await minutesSince(firstDay), await minutesSince(firstDay + DAY_MS)]).toEqual([50, 30]);
  await script.call("abort");
  await script.pass(HOUR_MS);
  expect([await minutesSince(firstDay), await minutesSince(firstDay + DAY_MS)]).toEqual([50, 30]);
});

test("a waiter that becomes inactive is announced, so that its wait does not grow for ever", async () => {
  const events = [];
  script.world.listen({ published: (_actor, event) => events.push(event) });
  await script.settled(lean().setDraining(true));
  await script.call("admissionEnqueue", SHELL);
  await script.pass(2 * MINUTE_MS);
  expect(events).toMatchObject([
    { action: "queued", queued: 1, waitingSince: expect.any(Number) },
    { action: "changed", queued: 0, waitingSince: undefined },
  ]);
  script.world.env.POOLS.actors.get("lean").reset();
  await script.settled(lean().status());
  expect(events.slice(2)).toMatchObject([{ action: "changed", queued: 0 }]);
});

test("a terminal lasts while its socket is vouched for, and ends when its Worker has gone without a word", async () => {
  await script.call("ensureSandbox", SHELL, { mode: "refuse" });
  const operate = (name, ...args) => script.settled(script.actor.stub.operate(name, args));
  const { processId } = await operate("openTerminal", "someone", { cols: 80, rows: 24 });
  const state = async () => (await script.call("detachedStatus", processId)).status.state;
  for (let round = 0; round < 60; round++) {
    await script.pass(2000);
    await operate("renewTerminal", processId);
    await state();
  }
  expect(await state()).toBe("running");
  for (let round = 0; round < 7; round++) await script.pass(10_000).then(state);
  expect(await state()).toBe("gone");
});
