import { getFeedStub } from "../actors/addresses.ts";
import type { OperatorEvent } from "../actors/feed/api.ts";
import { writeLog } from "../actors/feed/event-log.ts";
import { ACTOR_TIMEOUT_MS } from "../runtime/retry.ts";
import { SECOND_MS, withTimeout } from "../runtime/time.ts";
import type { AppContext } from "./context.ts";

/** Long enough that a healthy Feed has stored the action before the client receives the response. */
const RECORD_TIMEOUT_MS = SECOND_MS;

type Subject = Pick<OperatorEvent, "pool" | "consumer" | "key" | "detail">;

/**
 * Records an operator's action in the Feed. If the Feed is unavailable, the action remains in effect and is written
 * to the Worker's log.
 */
export async function recordAction(c: AppContext, action: string, subject: Subject): Promise<void> {
  const { pool, consumer, key, detail } = subject;
  const by = c.var.operator.name;
  const event: OperatorEvent = { type: "operator", action, by, at: Date.now(), pool, consumer, key, detail };
  const recorded = withTimeout(ACTOR_TIMEOUT_MS, async () => getFeedStub(c.env).recordAction(event)).catch(
    () => writeLog("warn", "operator action not recorded in the feed", event),
  );
  c.executionCtx.waitUntil(recorded);
  await withTimeout(RECORD_TIMEOUT_MS, () => recorded).catch(() => undefined);
}
