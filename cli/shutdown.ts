import type { Stack } from "../local/stack.ts";
import type { SaveProgress } from "../local/workers/save-protocol.ts";
import { escapeUnprintable } from "../src/operator/client/format.ts";
import { getErrorMessage } from "../src/runtime/refusal.ts";
import { SECOND_MS } from "../src/runtime/time.ts";
import { toJson } from "./output.ts";

export const SIGNAL_EXIT_CODES = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };
/** A terminal signals the whole process group and npm forwards its own copy, so one Ctrl-C can arrive twice. */
const DUPLICATE_SIGNAL_WINDOW_MS = SECOND_MS;

/** At the first signal, saves the sandboxes of `stack` and exits. At a second one, exits immediately. */
export function handleShutdownSignals(stack: Stack): void {
  // The signal can close stderr too: a terminal hangs up, or Ctrl-C ends the reader of a pipe.
  process.stderr.on("error", () => {});
  let firstSignalAt: number | undefined;
  const handleSignal = (exitCode: number): void => {
    if (firstSignalAt === undefined) {
      firstSignalAt = performance.now();
      void saveAndStop(stack).then((isSaved) => process.exit(isSaved ? exitCode : 1));
    } else if (performance.now() - firstSignalAt > DUPLICATE_SIGNAL_WINDOW_MS) {
      console.error("Stopped by a second signal. Changes that were not saved are lost.");
      process.exit(exitCode);
    }
  };
  for (const [signal, exitCode] of Object.entries(SIGNAL_EXIT_CODES)) {
    // Miniflare's listener exits immediately. Its `exit` listener does the same cleanup.
    const previousListeners = process.listeners(signal as NodeJS.Signals);
    process.on(signal, () => handleSignal(exitCode));
    for (const listener of previousListeners) process.off(signal, listener);
  }
}

/** Prints the progress to stderr. Returns whether every sandbox was saved. */
async function saveAndStop(stack: Stack): Promise<boolean> {
  const counts = { saving: 0, saved: 0, failed: 0 };
  const printProgress = (progress: SaveProgress): void => {
    const name = `${toJson(progress.key)} of ${progress.consumer}`;
    counts[progress.status]++;
    const position = `(${counts.saved + counts.failed} of ${counts.saving})`;
    if (progress.status === "failed")
      console.error(`error: cannot save ${name} ${position}: ${escapeUnprintable(progress.reason)}`);
    else console.error(progress.status === "saving" ? `Saving ${name}…` : `Saved ${name} ${position}.`);
  };
  console.error("\nStopping. Press Ctrl-C again to stop without saving.");
  try {
    await stack.saveAndStop(printProgress);
    return counts.failed === 0;
  } catch (error) {
    console.error(`error: cannot save the sandboxes: ${getErrorMessage(error)}`);
    return false;
  }
}
