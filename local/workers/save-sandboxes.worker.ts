import { getExecutionStub, getPoolStub } from "../../src/actors/addresses.ts";
import { createSandboxName } from "../../src/actors/names.ts";
import { describeRefusal, type SlotHolder } from "../../src/contract/index.ts";
import type { Env } from "../../src/env.ts";
import { getErrorMessage } from "../../src/runtime/refusal.ts";
import { withRetry } from "../../src/runtime/retry.ts";
import type { SaveProgress } from "./save-protocol.ts";

/** Saves and stops every sandbox of `pools`, in parallel. The response body ends when all have been reported. */
export function createSaveResponse(env: Env, pools: string[]): Response {
  const body = new ReadableStream<string>({
    async start(controller): Promise<void> {
      await saveSandboxes(env, pools, (progress) => controller.enqueue(`${JSON.stringify(progress)}\n`));
      controller.close();
    },
  });
  return new Response(body.pipeThrough(new TextEncoderStream()));
}

async function saveSandboxes(
  env: Env,
  pools: string[],
  reportProgress: (progress: SaveProgress) => void,
): Promise<void> {
  const attemptedSlotIds = new Set<string>();
  const getSlotId = ({ consumer, key, since }: SlotHolder): string => JSON.stringify([consumer, key, since]);
  const saveAndReport = async (holder: SlotHolder): Promise<void> => {
    const { consumer, key } = holder;
    attemptedSlotIds.add(getSlotId(holder));
    reportProgress({ consumer, key, status: "saving" });
    await saveSandbox(env, holder).then(
      () => reportProgress({ consumer, key, status: "saved" }),
      (error: unknown) => reportProgress({ consumer, key, status: "failed", reason: getErrorMessage(error) }),
    );
  };
  // A request that is already waiting for admission can boot a sandbox in a slot that a save frees.
  for (;;) {
    const holders = await listRunningHolders(env, pools);
    const remaining = holders.filter((holder) => !attemptedSlotIds.has(getSlotId(holder)));
    if (remaining.length === 0) return;
    await Promise.all(remaining.map(saveAndReport));
  }
}

/** Omits warm sandboxes and reserved slots, which have no workspace. */
async function listRunningHolders(env: Env, pools: string[]): Promise<SlotHolder[]> {
  const inspections = await Promise.all(
    pools.map((pool) => withRetry(() => getPoolStub(env, pool).inspect())),
  );
  return inspections
    .flatMap(({ holders }) => holders)
    .filter(({ state }) => state === "running" || state === "stopping");
}

/** Cancels the sandbox's jobs, saves it and stops it. Throws if any of its changes were not saved. */
async function saveSandbox(env: Env, { consumer, key }: SlotHolder): Promise<void> {
  const { id } = createSandboxName(consumer, key);
  const startedAt = Date.now();
  const released = await withRetry(() => getExecutionStub(env, id).release());
  if (!released.ok) throw new Error(describeRefusal(released.refusal));
  // `release` is `ok` even if its save failed, so the result is read from the history, which is newest first.
  const inspection = await withRetry(() => getExecutionStub(env, id).inspect());
  const events = inspection?.history.filter(({ at }) => at >= startedAt) ?? [];
  const lastSave = events.find((event) => event.type === "checkpoint");
  if (lastSave && lastSave.action !== "saved") throw new Error(lastSave.reason);
  for (const event of events)
    if (event.type === "boot" && event.action === "stopped" && event.unsaved) throw new Error(event.reason);
}
