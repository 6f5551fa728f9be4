import { BUCKET_SECONDS, type Timing, type TimingName, type Totals } from "../actors/feed/totals.ts";
import type { HealthReply } from "../contract/feed.ts";
import { type PoolInspection, warmCount } from "../contract/inspection.ts";
import { SECOND_MS } from "../runtime/time.ts";
import { getLongestWaitMs } from "./client/pools.ts";

type Labels = Record<string, string>;
type Sample = [labels: Labels, value: number, suffix?: string];

export type MetricsInput = {
  pools: readonly PoolInspection[];
  /** Undefined if the Feed did not respond. */
  totals: (Totals & { sockets: number }) | undefined;
  health: HealthReply;
  now: number;
};

const TIMINGS: Record<TimingName, string> = {
  admission_wait: "Time in the queue before admission.",
  boot: "Time to start a sandbox and prepare its workspace.",
  command: "Time that commands ran for.",
  checkpoint: "Time to save a checkpoint.",
};

/** Prometheus's text format. No label holds a key or a host, so the number of series is bounded. */
export function renderMetrics({ pools, totals, health, now }: MetricsInput): string {
  const samplePools = (value: (pool: PoolInspection) => number): Sample[] =>
    pools.map((pool) => [{ pool: pool.pool }, value(pool)]);
  const getLongestWaitSeconds = (pool: PoolInspection): number => getLongestWaitMs(pool, now) / SECOND_MS;
  const checks = Object.entries(health.checks).map(
    ([check, { status }]): Sample => [{ check }, Number(status === "passed")],
  );
  return [
    renderFamily("healthy", "gauge", "1 while /health returns 200.", [
      [{ version: health.version }, Number(health.status === "ok")],
    ]),
    renderFamily("check_passed", "gauge", "1 if the check's latest run passed.", checks),
    renderFamily(
      "pool_cap",
      "gauge",
      "Slots in the pool.",
      samplePools(({ cap }) => cap),
    ),
    renderFamily(
      "pool_busy",
      "gauge",
      "Slots taken.",
      samplePools(({ busy }) => busy),
    ),
    renderFamily(
      "pool_warm",
      "gauge",
      "Slots taken by warm sandboxes that are ready.",
      samplePools(warmCount),
    ),
    renderFamily(
      "pool_queued",
      "gauge",
      "Keys in the queue.",
      samplePools(({ queued }) => queued),
    ),
    renderFamily(
      "pool_draining",
      "gauge",
      "1 while the pool admits no key.",
      samplePools(({ draining }) => Number(draining)),
    ),
    renderFamily(
      "pool_longest_wait_seconds",
      "gauge",
      "How long the first live waiter has waited.",
      samplePools(getLongestWaitSeconds),
    ),
    renderFamily("consumer_busy", "gauge", "Slots taken, by consumer.", pools.flatMap(getConsumerSamples)),
    renderFamily("feed_up", "gauge", "1 if the feed responded. The metrics below come from it.", [
      [{}, Number(totals !== undefined)],
    ]),
    ...(totals ? renderFeedFamilies(totals) : []),
  ].join("");
}

function renderFeedFamilies(totals: Totals & { sockets: number }): string[] {
  return [
    renderFamily("events_total", "counter", "Events published.", getEventSamples(totals)),
    renderFamily("events_lost_total", "counter", "Events that never reached the feed.", [
      [{}, totals.lostEvents],
    ]),
    renderFamily("feed_sockets", "gauge", "Open feed sockets.", [[{}, totals.sockets]]),
    ...Object.entries(TIMINGS).map(([name, help]) => {
      const samples = Object.entries(totals.timings[name as TimingName] ?? {}).flatMap(getHistogramSamples);
      return renderFamily(`${name}_seconds`, "histogram", help, samples);
    }),
  ];
}

function getConsumerSamples({ pool, holders }: PoolInspection): Sample[] {
  const retained = holders.filter(({ state }) => state !== "yielding");
  return [...Map.groupBy(retained, ({ consumer }) => consumer)].map(([consumer, slots]) => [
    { pool, consumer },
    slots.length,
  ]);
}

function getEventSamples({ events }: Totals): Sample[] {
  return Object.entries(events).flatMap(([pool, types]) =>
    Object.entries(types).flatMap(([type, actions]) =>
      Object.entries(actions).map(([action, count]): Sample => [{ pool, type, action }, count]),
    ),
  );
}

function getHistogramSamples([pool, { buckets, sumSeconds }]: [string, Timing]): Sample[] {
  let count = 0;
  const cumulative = buckets.map((inBucket, index): Sample => {
    count += inBucket;
    return [{ pool, le: String(BUCKET_SECONDS[index] ?? "+Inf") }, count, "_bucket"];
  });
  return [...cumulative, [{ pool }, sumSeconds, "_sum"], [{ pool }, count, "_count"]];
}

function renderFamily(name: string, type: string, help: string, samples: Sample[]): string {
  const metric = `substrate_${name}`;
  const lines = samples.map(
    ([labels, value, suffix = ""]) => `${metric}${suffix}${renderLabels(labels)} ${value}\n`,
  );
  return `# HELP ${metric} ${help}\n# TYPE ${metric} ${type}\n${lines.join("")}`;
}

function renderLabels(labels: Labels): string {
  const pairs = Object.entries(labels).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  return pairs.length > 0 ? `{${pairs.join()}}` : "";
}
