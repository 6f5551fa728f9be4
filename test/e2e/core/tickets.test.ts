import { describe, expect, it } from "vitest";
import { createInput, expectOk, expectRefusal, useWorld } from "../../support/world.ts";

const world = useWorld();

it("a boot fails closed with an invalid ticket, and does not consume the idempotency key", async () => {
  const key = world.createKey();
  const request = createInput("echo ran");
  const bootCount = await world.faults.getBootCount();
  for (const [ticket, reason] of [
    ["missing", "holds no ticket"],
    ["expired", "has expired"],
    ["forged", "not signed for sandbox"],
    ["extended", "not signed for sandbox"],
    ["another key's", "not signed for sandbox"],
    ["an earlier boot's", "not signed for sandbox"],
  ]) {
    await world.faults.set({ ticket });
    expect(expectRefusal(await world.api.execUnderGrant(key, request)), ticket).toEqual({
      kind: "ticket-rejected",
      reason: expect.stringContaining(reason),
    });
    expect([await world.faults.getBootCount(), (await world.getPoolStatus()).busy], ticket).toEqual([
      bootCount,
      0,
    ]);
  }
  await world.faults.set({ ticket: "" });
  expect(expectOk(await world.api.execUnderGrant(key, request)).receipt).toMatchObject({
    deduped: false,
    tail: "ran\n",
  });
});

describe("with caps over the ceiling", () => {
  const misconfigured = useWorld({ vars: { POOL_CAPS: '{"lean":50}' } });

  it("admission refuses and says why", async () => {
    const reason = "POOL_CAPS adds up to 60, which is over CONTAINERS_CEILING (16)";
    expect(expectRefusal(await misconfigured.api.execUnderGrant("key", createInput("true")))).toMatchObject({
      code: "misconfigured",
      reason: expect.stringContaining(reason),
    });
    await expect(misconfigured.api.admissionAttempt("key", { version: 1 })).rejects.toThrow(reason);
  });
});
