import { expect, test, vi } from "vitest";
import { SELF_CHECK_URL } from "../../../src/contract/feed.ts";
import { ProbeSandbox, ProbeSkippedError } from "../../../src/operator/checks/probe-sandbox.ts";
import { probeCanary, probeCheckpointRoundTrip } from "../../../src/operator/checks/probes.ts";
import { runChecks } from "../../../src/operator/checks/verify.ts";

const runProbe = async (facade, probe, slotTimeoutMs, signal = undefined) =>
  (await new ProbeSandbox(facade, "check", { slotTimeoutMs, signal }).runProbe(probe)).result;

const createOutcome = (tail, deduped = false) => ({ ok: true, receipt: { tail, deduped } });

function createFakeFacade(faults) {
  return {
    admissionWait: async () => ({ admitted: true }),
    ensureSandbox: async () => ({ ok: true }),
    saveCheckpoint: async () => ({ ok: true, checkpoint: { sizeBytes: 1, treeBytes: 1 } }),
    checkpoint: async () => ({ ok: true }),
    destroy: vi.fn(async () => ({ ok: true })),
    ...faults,
  };
}

test.each([
  ["a command runs twice", { execUnderGrant: async () => createOutcome("") }, "ran twice"],
  [
    "a checkpoint loses a file",
    { execUnderGrant: async () => createOutcome("no such file", true) },
    "got: no such file",
  ],
  [
    "a boot is refused",
    {
      ensureSandbox: async () => ({
        ok: false,
        refusal: { kind: "sandbox-unavailable", reason: "no image" },
      }),
    },
    "no image",
  ],
  [
    "admission throws",
    { admissionWait: () => Promise.reject(new Error("admission is closed")) },
    "admission is closed",
  ],
])("the self-check fails, and destroys its key, when %s", async (_name, faults, detail) => {
  const facade = createFakeFacade(faults);
  expect(await runProbe(facade, probeCheckpointRoundTrip, 0)).toMatchObject({
    status: "failed",
    detail: expect.stringContaining(detail),
  });
  expect(facade.destroy).toHaveBeenCalledOnce();
});

test.each([
  [{ allowed: "000" }, `expected status 200 from ${SELF_CHECK_URL}, got: 000`],
  [{ isolation: "see the supervisor\nchecked" }, "a job could: see the supervisor"],
])("the canary fails on %j", async (faults, detail) => {
  const outputs = { request: "403", allowed: "200", signal: "", isolation: "checked", ...faults };
  const facade = createFakeFacade({
    execUnderGrant: async (_key, { idempotencyKey }) => createOutcome(outputs[idempotencyKey]),
    denials: async (key) => [{ host: `${key}.invalid` }],
  });
  expect(await runProbe(facade, probeCanary, 0)).toMatchObject({ status: "failed", detail });
});

test("a check with a long slot timeout repeats its wait, and is skipped at the deadline", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  const timeouts = [];
  const facade = createFakeFacade({
    async admissionWait(_key, _recipe, { timeoutMs }) {
      timeouts.push(timeoutMs);
      vi.setSystemTime(Date.now() + timeoutMs);
      return { admitted: false, pool: "lean", poolBusy: 6, cap: 6 };
    },
  });
  const result = await runProbe(facade, probeCanary, 150_000).finally(vi.useRealTimers);
  expect(result).toMatchObject({
    status: "skipped",
    detail: "no slot became free in pool lean (6 of 6 busy)",
  });
  expect(timeouts).toEqual([60_000, 60_000, 30_000]);
  expect(facade.destroy).toHaveBeenCalledOnce();
});

test("an aborted probe destroys its key immediately, runs no further step, and destroys the key again", async () => {
  const [controller, running] = [new AbortController(), Promise.withResolvers()];
  const facade = createFakeFacade({
    execUnderGrant: vi.fn(() => {
      controller.abort(new ProbeSkippedError("the caller disconnected"));
      return running.promise;
    }),
    destroy: vi.fn(async () => running.resolve(createOutcome(""))),
  });
  expect(await runProbe(facade, probeCheckpointRoundTrip, 0, controller.signal)).toMatchObject({
    status: "skipped",
    detail: "the caller disconnected",
  });
  expect(facade.execUnderGrant).toHaveBeenCalledOnce();
  expect(facade.destroy).toHaveBeenCalledTimes(2);
});

test("a run of verify fails a check that is still blocked after five minutes, destroys its key and skips the rest", async () => {
  vi.useFakeTimers();
  const blocked = Promise.withResolvers();
  const facade = createFakeFacade({
    execUnderGrant: () => blocked.promise,
    destroy: async () => blocked.reject(),
  });
  const checks = ["first", "second"].map((name) => ({
    name,
    pool: "lean",
    run: (options) => new ProbeSandbox(facade, name, options).runProbe(probeCanary),
  }));
  const results = runChecks(checks, { slotTimeoutMs: 0, signal: new AbortController().signal });
  await vi.advanceTimersByTimeAsync(5 * 60_000).finally(vi.useRealTimers);
  expect(await results).toMatchObject([
    { status: "failed", detail: "the run did not end within 5 minutes" },
    { status: "skipped", detail: "the run had ended" },
  ]);
});
