import { type FileContent, LIMITS, type StartDetachedInput } from "../../contract/index.ts";
import { MemoryLimiter } from "../../runtime/memory-limiter.ts";
import { createUnavailableError } from "../../runtime/refusal.ts";

/** Calls with less input are bounded by their number. */
const MIN_TRACKED_INPUT_BYTES = 64 * 1024;

/** Executions share an isolate's memory, and so this limit. */
export const inputLimiter: MemoryLimiter = new MemoryLimiter(LIMITS.heldInputBytes);

export function getInputBytes({ command, stdin = "", env = {}, secretEnv = {} }: StartDetachedInput): number {
  const values = [command, stdin, ...Object.values(env), ...Object.values(secretEnv)];
  return values.reduce((sum, { length }) => sum + length, 0);
}

/** Returns 0 for a stream, which is not buffered. */
export function getContentBytes(content: FileContent): number {
  return "length" in Object(content) ? (content as string | Uint8Array).length : 0;
}

/** Counts `bytes` against the limit while `work` runs, or refuses at once. */
export async function withInputLimit<T>(actorId: string, bytes: number, work: () => Promise<T>): Promise<T> {
  if (bytes < MIN_TRACKED_INPUT_BYTES) return work();
  using reservation = inputLimiter.reserve(actorId);
  if (reservation.add(bytes)) return await work();
  const reason = `the call has ${bytes} bytes of input, which brings the calls in progress to ${inputLimiter.usedBytes}, over LIMITS.heldInputBytes (${LIMITS.heldInputBytes}); try again, or stream it to a file`;
  throw createUnavailableError("limit-exceeded", reason);
}
