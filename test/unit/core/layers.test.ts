import { expect, test } from "vitest";
import { findChangedEntries, recordManifest } from "../../../containers/checkpoint/manifest.ts";
import { parseEntries } from "../../../containers/checkpoint/scan.ts";
import { StepQueue } from "../../../containers/checkpoint/step-queue.ts";

test("a file whose ctime equals the scan's clock tick counts as changed, because it could change again with that ctime", async () => {
  const records = [
    "d 1 0.000000005 0 0 1 755 root",
    "f 2 0.000000009 0 0 1 644 root/old",
    "f 3 0.000000010 0 0 1 644 root/new",
  ];
  const entries = await parseEntries([records], 10n, 4096);
  const manifest = await recordManifest(entries, () => false);
  expect((await findChangedEntries(manifest, entries)).map(({ path }) => path)).toEqual(["root", "root/new"]);
});

test("a step runs once per pause epoch, in order, and is rejected for a stale epoch", async () => {
  const [steps, runOrder, slow] = [new StepQueue(), [], Promise.withResolvers()];
  const first = steps.runOnce(1, "pack", () => slow.promise.finally(() => runOrder.push(1)));
  const repeated = [1, 2].map(() => steps.runOnce(2, "pack", async () => runOrder.push(2)));
  expect(() => steps.runOnce(1, "pack", async () => runOrder.push("late"))).toThrow(
    "stale pause epoch 1: the current epoch is 2",
  );
  slow.reject(new Error("failed"));
  await expect(first).rejects.toThrow("failed");
  expect([await Promise.all(repeated), runOrder]).toEqual([
    [2, 2],
    [1, 2],
  ]);
});
