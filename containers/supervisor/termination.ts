import { get } from "node:http";
import { TERMINATING_URL, TOKEN_HEADER } from "../protocol.ts";

const REPORT_INTERVAL_MS = 5000;

/**
 * Returns the function to call when the container must terminate. It notifies the Execution repeatedly, until the
 * Execution has saved and destroyed the container.
 */
export function createTerminationReporter(token: string): () => void {
  let timer: NodeJS.Timeout | undefined;
  const sendReport = (): void => {
    const options = { headers: { [TOKEN_HEADER]: token }, signal: AbortSignal.timeout(REPORT_INTERVAL_MS) };
    get(TERMINATING_URL, options, (response) => response.resume()).on("error", () => undefined);
  };
  return () => {
    if (!timer) sendReport();
    timer ??= setInterval(sendReport, REPORT_INTERVAL_MS);
  };
}
