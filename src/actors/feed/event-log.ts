import type { SubstrateEvent } from "../../contract/events.ts";
import { FEED_LIMITS } from "./limits.ts";

type Level = "info" | "warn";

const WARNING_ACTIONS = new Set(["failed", "abandoned", "lost", "expired", "timed-out", "interrupted"]);

export function writeLog(level: Level, message: string, fields: object): void {
  console[level](JSON.stringify({ level, message, ...fields }));
}

/** Writes one log line for each outcome event. Routine events and the text of commands are omitted. */
export function logEvents(events: readonly SubstrateEvent[]): void {
  const loggable = events.filter(getLogLevel);
  for (const event of loggable.slice(0, FEED_LIMITS.logLinesPerCommit)) {
    const message = event.type === "denial" ? "denial" : `${event.type} ${event.action}`;
    writeLog(getLogLevel(event) ?? "info", message, { ...event, command: undefined });
  }
  const count = loggable.length - FEED_LIMITS.logLinesPerCommit;
  if (count > 0) writeLog("warn", "events not logged", { count });
}

function getLogLevel(event: SubstrateEvent): Level | undefined {
  if (event.type === "denial" || WARNING_ACTIONS.has(event.action) || "lost" in event) return "warn";
  if (event.type === "budget") return event.action === "stopped" ? "warn" : undefined;
  return event.type === "admission" || event.type === "fence" || "logPath" in event ? undefined : "info";
}
