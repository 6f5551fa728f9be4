export const SECOND_MS = 1000;
export const MINUTE_MS = 60 * SECOND_MS;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Rejects after `ms`, or when a parent aborts, even if `work` ignores its signal. The signal never
 * fires once `work` has settled: the platform raises an error on signalling a process that has exited.
 */
export async function withTimeout<T>(
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<T>,
  ...parents: (AbortSignal | undefined)[]
): Promise<T> {
  for (const parent of parents) parent?.throwIfAborted();
  const controller = new AbortController();
  const expiry = Promise.withResolvers<never>();
  const end = (reason: unknown): void => {
    expiry.reject(reason);
    controller.abort(reason);
  };
  const followParent = (): void => end(parents.find((parent) => parent?.aborted)?.reason);
  const timer = setTimeout(() => end(new Error(`no response within ${timeoutMs} ms`)), timeoutMs);
  for (const parent of parents) parent?.addEventListener("abort", followParent);
  try {
    return await Promise.race([work(controller.signal), expiry.promise]);
  } finally {
    clearTimeout(timer);
    for (const parent of parents) parent?.removeEventListener("abort", followParent);
  }
}
