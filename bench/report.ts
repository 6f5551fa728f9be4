import { availableParallelism, cpus, release, totalmem, type } from "node:os";
import type { Result, Statistics } from "./measure.ts";

const HEADINGS: Record<Result["kind"], string[]> = {
  compared: ["Workload", "Baseline", "Substrate", "p99", "Baseline time", "p99", "Ratio", "Target", "Met"],
  timed: ["Workload", "Time", "p99", "Target"],
  memory: ["Workload", "workerd before", "workerd peak", "Worker heap before", "Worker heap peak"],
  resident: ["Processes", "Their own memory", "With shared programs"],
  peak: ["Workload", "The supervisor's peak", "Target"],
};

export function describeMachine(): string {
  const memoryGib = Math.round(totalmem() / 2 ** 30);
  const system = `${type()} ${release().split("-")[0]}`;
  return `${availableParallelism()} cores of ${cpus()[0]?.model.trim()}, ${memoryGib} GiB, ${system}, Node ${process.versions.node}`;
}

/** Undefined for a result that has no target. */
export function meetsTarget(result: Result): boolean | undefined {
  if (result.kind === "compared" && result.maxRatio) return result.ratio <= result.maxRatio;
  if (result.kind === "timed" && result.maxP99Ms) return Number(result.measured.p99Ms) < result.maxP99Ms;
  return undefined;
}

export function formatCells(result: Result): string[] {
  const met = meetsTarget(result) ? "yes" : "**no**";
  switch (result.kind) {
    case "compared": {
      const { workload, baselineLabel, measured, baseline, ratio, maxRatio } = result;
      const target = maxRatio ? [`${Number(maxRatio.toFixed(2))}x`, met] : ["", ""];
      return [
        workload,
        baselineLabel,
        ...formatStatistics(measured),
        ...formatStatistics(baseline),
        `${ratio.toFixed(2)}x`,
        ...target,
      ];
    }
    case "timed": {
      const target = result.maxP99Ms ? `p99 under ${result.maxP99Ms} ms: ${met}` : "";
      return [result.workload, ...formatStatistics(result.measured), target];
    }
    case "memory":
      return [
        result.workload,
        ...[result.residentMb, result.heapMb].flatMap(({ before, peak }) =>
          [before, peak].map(formatMegabytes),
        ),
      ];
    case "resident":
      return [result.workload, formatMegabytes(result.ownMb), formatMegabytes(result.allMb)];
    case "peak":
      return [result.workload, formatMegabytes(result.peakMb), formatMegabytes(result.maxMb)];
  }
}

/** A Markdown table for each kind of result that there is. */
export function formatTables(results: Result[]): string[] {
  return Object.entries(HEADINGS).flatMap(([kind, headings]) => {
    const rows = results.filter((result) => result.kind === kind).map(formatCells);
    const lines = [headings, headings.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
    return rows.length > 0 ? lines.join("\n") : [];
  });
}

function formatStatistics({ medianMs, p99Ms }: Statistics): string[] {
  return [formatDuration(medianMs), p99Ms === undefined ? "" : formatDuration(p99Ms)];
}

function formatMegabytes(count: number): string {
  return `${Math.round(count)} MB`;
}

function formatDuration(ms: number): string {
  const [value, unit] = ms < 1000 ? [ms, "ms"] : [ms / 1000, "s"];
  return `${Number(value.toPrecision(value < 1 ? 2 : 3))} ${unit}`;
}
