import { decide, type RequestTarget } from "../decide.ts";
import { type Grant, selectRules } from "../grant.ts";
import type { Rule } from "../rule.ts";
import type { EgressSettings } from "../settings.ts";

const isMetered = ({ body }: Rule): boolean => body === "model" || body === "embedding";

export function hasMeteredRules(grant: Grant, settings: EgressSettings): boolean {
  return selectRules(grant, settings).some(isMetered);
}

/** A WebSocket would not be metered. On status 426, Codex falls back to HTTP at once. */
export function isModelSocketRequest(
  grant: Grant,
  { url, upgrade }: RequestTarget,
  settings: EgressSettings,
): boolean {
  if (!upgrade) return false;
  const overHttp = decide(grant, { method: "POST", url }, settings);
  return overHttp.allowed && isMetered(overHttp.rule);
}
