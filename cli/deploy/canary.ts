import type { CheckResult } from "../../src/contract/feed.ts";
import type { AdminClient } from "../../src/operator/client/admin-client.ts";
import { getErrorMessage } from "../../src/runtime/refusal.ts";
import { MINUTE_MS, SECOND_MS, sleep } from "../../src/runtime/time.ts";

export type RetryPolicy = { timeoutMs: number; intervalMs: number };

/** A new Worker's host name, secrets and images each take time to propagate. */
const DEFAULT_RETRY_POLICY: RetryPolicy = { timeoutMs: 10 * MINUTE_MS, intervalMs: 10 * SECOND_MS };

/** Retries until the canary passes on `version`, and returns its detail. The previous version may still serve requests. */
export async function waitForCanary(
  client: Pick<AdminClient, "getHealth" | "runCheck">,
  version: string | undefined,
  print: (text: string) => void,
  { timeoutMs, intervalMs }: RetryPolicy = DEFAULT_RETRY_POLICY,
): Promise<string> {
  async function runCanary(): Promise<CheckResult> {
    const { version: activeVersion } = await client.getHealth();
    if (version && activeVersion !== version)
      throw new Error(`version "${activeVersion}" is still active, expected "${version}"`);
    return client.runCheck("canary");
  }

  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const { status, detail = "" } = await runCanary().catch((error) => ({
      status: "failed",
      detail: getErrorMessage(error),
    }));
    if (status === "passed") return detail;
    if (Date.now() >= deadline)
      throw new Error(`The Worker is deployed, but its canary did not pass: ${detail}`);
    print(`  Not yet: ${detail}`);
    await sleep(intervalMs);
  }
}
