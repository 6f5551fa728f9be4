import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { MemoryLimiter } from "../../../src/runtime/memory-limiter.ts";

test("reservations share one limit, and disposal releases each once", () => {
  const limiter = new MemoryLimiter(10);
  const [first, second] = [limiter.reserve(), limiter.reserve()];
  expect([first.add(6), second.add(4), second.add(1)]).toEqual([true, true, false]);
  second[Symbol.dispose]();
  second[Symbol.dispose]();
  expect(limiter.usedBytes).toBe(6);
  expect(first.add(4)).toBe(true);
});

test("releaseOwner releases only that owner's reservations, which then count nothing", () => {
  const limiter = new MemoryLimiter(10);
  const [stale, other] = [limiter.reserve("reset"), limiter.reserve("other")];
  stale.add(7);
  other.add(3);
  limiter.releaseOwner("reset");
  stale.add(1);
  expect(limiter.usedBytes).toBe(3);
  stale[Symbol.dispose]();
  expect(limiter.usedBytes).toBe(3);
});

test("a reservation that is never disposed is released once it is garbage-collected", async () => {
  setFlagsFromString("--expose-gc");
  const collectGarbage = runInNewContext("gc");
  const limiter = new MemoryLimiter(10);
  using live = limiter.reserve();
  live.add(2);
  (() => limiter.reserve().add(8))();
  // A WeakRef keeps its target until the current task ends.
  await setImmediate();
  collectGarbage();
  expect([limiter.reserve().add(8), limiter.usedBytes]).toEqual([true, 10]);
});
