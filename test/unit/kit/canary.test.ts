import { expect, test } from "vitest";
import { waitForCanary } from "../../../cli/deploy/canary.ts";

test("retries the canary until the new version is active, and prints the reason for each retry", async () => {
  const versions = [() => Promise.reject(new Error("no such host")), async () => ({ version: "old" })];
  const results = [
    { status: "failed", detail: "no image yet" },
    { status: "passed", detail: "blocked and recorded" },
  ];
  const client = {
    getHealth: async () => versions.shift()?.() ?? { version: "new" },
    runCheck: async () => results.shift(),
  };
  const printed = [];
  const retryPolicy = { timeoutMs: 60_000, intervalMs: 0 };
  expect(await waitForCanary(client, "new", (text) => printed.push(text), retryPolicy)).toBe(
    "blocked and recorded",
  );
  expect(printed).toEqual([
    "  Not yet: no such host",
    '  Not yet: version "old" is still active, expected "new"',
    "  Not yet: no image yet",
  ]);
});
