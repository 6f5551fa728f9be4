import { wasBlocked } from "../../contract/egress.ts";
import type { SubstrateEvent } from "../../contract/events.ts";
import { SECOND_MS } from "../../runtime/time.ts";

export const BUCKET_SECONDS = [0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800] as const;

export type TimingName = "admission_wait" | "boot" | "command" | "checkpoint";

/** `buckets` counts each observation once: in the first bucket whose bound it does not exceed, or else in the last. */
export type Timing = { buckets: number[]; sumSeconds: number };

/** Everything that the Feed has counted since it was first used. */
export type Totals = {
  /** By pool, then type, then action. A missing pool or action is the empty string. */
  events: Record<string, Record<string, Record<string, number>>>;
  /** By name, then pool. */
  timings: Partial<Record<TimingName, Record<string, Timing>>>;
  lostEvents: number;
};

export function createEmptyTotals(): Totals {
  return { events: {}, timings: {}, lostEvents: 0 };
}

export function addToTotals(totals: Totals, event: SubstrateEvent): void {
  const pool = event.pool ?? "";
  const action = event.type !== "denial" ? event.action : wasBlocked(event) ? "" : "would-deny";
  const counts = getOrCreateChild(getOrCreateChild(totals.events, pool), event.type);
  counts[action] = (counts[action] ?? 0) + 1;

  if (event.type === "gap") totals.lostEvents += event.count ?? 0;
  if (event.type === "admission" && action === "admitted") {
    recordTiming(totals, "admission_wait", pool, event.waitedMs ?? 0);
  } else if ("durationMs" in event) {
    recordTiming(totals, event.type, pool, event.durationMs);
  }
}

function recordTiming(totals: Totals, name: TimingName, pool: string, ms: number): void {
  const seconds = ms / SECOND_MS;
  const byPool = getOrCreateChild(totals.timings, name);
  byPool[pool] ??= { buckets: Array(BUCKET_SECONDS.length + 1).fill(0), sumSeconds: 0 };
  const timing = byPool[pool];
  const bucket = BUCKET_SECONDS.findLastIndex((bound) => bound < seconds) + 1;
  timing.buckets[bucket] = (timing.buckets[bucket] ?? 0) + 1;
  timing.sumSeconds += seconds;
}

function getOrCreateChild<T>(
  parent: Partial<Record<string, Record<string, T>>>,
  name: string,
): Record<string, T> {
  parent[name] ??= {};
  return parent[name];
}
