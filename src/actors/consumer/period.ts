import type { BudgetPeriod } from "../../egress/policy/models/settings.ts";

/** Returns the UTC calendar day or month that contains `now`. */
export function getPeriod(now: number, length: BudgetPeriod): { start: number; end: number } {
  const date = new Date(now);
  const [year, month, day] = [date.getUTCFullYear(), date.getUTCMonth(), date.getUTCDate()];
  return length === "day"
    ? { start: Date.UTC(year, month, day), end: Date.UTC(year, month, day + 1) }
    : { start: Date.UTC(year, month), end: Date.UTC(year, month + 1) };
}
