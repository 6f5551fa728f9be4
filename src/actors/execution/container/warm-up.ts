import { SECOND_MS } from "../../../runtime/time.ts";
import type { Supervisor } from "./supervisor.ts";

const RUN_COUNT = 3;
const TIMEOUT_MS = 10 * SECOND_MS;

/** Runs `true`, with no grant and no record, so that a warm sandbox's first command finds its code compiled. */
export async function warmUpRuntime(supervisor: Supervisor, signal: AbortSignal): Promise<void> {
  const fence = { timeoutMs: TIMEOUT_MS, tailBytes: 0 };
  const until = { ms: TIMEOUT_MS, logBytes: 1 };
  for (let run = 0; run < RUN_COUNT; run++) {
    const request = {
      id: crypto.randomUUID(),
      command: "true",
      env: {},
      pauseEpoch: 0,
      fence,
      until,
      deleteJobIds: [],
    };
    const status = await supervisor.call("start", request, { signal });
    if (!status?.closed) throw new Error("the warm container could not run a command");
  }
}
