import { getDeploymentStub } from "../actors/addresses.ts";
import { listSettingProblems } from "../config/declarations.ts";
import { CONTRACT_VERSION } from "../contract/facade.ts";
import type { HealthReply } from "../contract/feed.ts";
import type { Env } from "../env.ts";

/** Reads the stored check results. It starts no check. */
export async function getHealth(env: Env): Promise<HealthReply> {
  const version = env.VERSION.id;
  const problems = listSettingProblems(env);
  const checks = { ...(await getDeploymentStub(env).checks(version)) };
  const status = problems.length > 0 ? "misconfigured" : getHealthStatus(checks);
  return { status, version, contractVersion: CONTRACT_VERSION, problems, checks };
}

function getHealthStatus(checks: HealthReply["checks"]): HealthReply["status"] {
  if (checks.canary?.status === "failed") return "canary-failed";
  if (checks["self-check"]?.status === "failed") return "self-check-failed";
  return checks.canary ? "ok" : "unverified";
}

/** A check's `detail` can quote an internal error, so only operators receive it. */
export function omitCheckDetails(health: HealthReply): HealthReply {
  const checks = Object.entries(health.checks).map(([name, { detail: _, ...result }]) => [name, result]);
  return { ...health, checks: Object.fromEntries(checks) };
}
