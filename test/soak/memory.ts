import { setTimeout as sleep } from "node:timers/promises";

/** The fraction of the stack's last uptime in which nothing forces a collection. */
const NO_GC_FRACTION = 0.6;
const RESIDENT_SAMPLES = 120;
const HEAP_SAMPLES = 8;
/** The Worker's heap grows for about this long, as its code is compiled. */
const WARM_UP_MS = 14 * 60_000;
const MAX_GROWTH = 1.05;
const MAX_MIB = { resident: { workerd: 1024, node: 512 }, liveHeap: { worker: 32, node: 160 } };

async function collectSamples(read, count, ms) {
  const samples = [];
  for (const start = Date.now(); samples.length < count; samples.push(await read()))
    await sleep(Math.max(0, start + ((samples.length + 1) * ms) / count - Date.now()));
  return samples;
}

/** Splits `samples` into `parts` equal windows, and applies `pick` to each metric in each window. */
function summarizeSamples(samples, parts, pick) {
  const length = samples.length / parts;
  const windows = Array.from({ length: parts }, (_, part) =>
    samples.slice(part * length, (part + 1) * length),
  );
  const summarizeMetric = (name) =>
    windows.map((window) => Number(pick(...window.map((each) => each[name])).toFixed(1)));
  return Object.fromEntries(Object.keys(samples[0]).map((name) => [name, summarizeMetric(name)]));
}

/**
 * Samples the running stack for `ms`: first its highest resident size, as a user would see it, and then its
 * lowest live heap, which a leak raises and a buffer in flight does not.
 */
export async function checkMemory({ deployment, report }, ms) {
  const noGcMs = NO_GC_FRACTION * ms;
  const resident = await collectSamples(() => deployment.readResidentMib(), RESIDENT_SAMPLES, noGcMs);
  const liveHeap = await collectSamples(() => deployment.measureLiveHeapMib(), HEAP_SAMPLES, ms - noGcMs);
  const mib = {
    resident: summarizeSamples(resident, 4, Math.max),
    liveHeap: summarizeSamples(liveHeap, 2, Math.min),
  };
  report.memory = { ...mib, isGrowthChecked: noGcMs >= WARM_UP_MS };
  for (const [kind, limits] of Object.entries(MAX_MIB))
    for (const [name, maxMib] of Object.entries(limits))
      if (!(Math.max(...mib[kind][name]) <= maxMib))
        report.addViolation("memory", `${name} ${kind} ${mib[kind][name]}`);
  for (const [name, [earlier, later]] of Object.entries(mib.liveHeap))
    if (report.memory.isGrowthChecked && later > earlier * MAX_GROWTH)
      report.addViolation("growing memory", `${name} ${earlier}, ${later}`);
}
