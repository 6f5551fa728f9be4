import { SECOND_MS, sleep, withTimeout } from "./time.ts";

/** How long an Execution waits for its pool or its consumer's actor. */
export const ACTOR_TIMEOUT_MS: number = 15 * SECOND_MS;
const ACTOR_BACKOFF = { initialDelayMs: 20, factor: 10, maxDelayMs: SECOND_MS, maxAttempts: 4 };

type Backoff = {
  initialDelayMs: number;
  /** Multiplies the delay after each attempt, up to `maxDelayMs`. */
  factor: number;
  maxDelayMs: number;
};

type RetryPolicy = Backoff & {
  maxAttempts?: number;
  isRetryable: (error: unknown) => boolean;
  /** No attempt begins after it has aborted. */
  signal?: AbortSignal;
};

type PlatformError = { retryable?: boolean; durableObjectReset?: boolean; overloaded?: boolean };

/** Sleeps after the failed attempt of that number, which starts at 1. */
export function waitForRetry(
  { initialDelayMs, factor, maxDelayMs }: Backoff,
  attempt: number,
): Promise<void> {
  return sleep(Math.min(maxDelayMs, initialDelayMs * factor ** (attempt - 1)) * (0.5 + Math.random()));
}

/** Calls `work` until it succeeds, with exponential backoff and jitter. Throws the last attempt's error. */
export async function retryWithBackoff<T>(work: () => PromiseLike<T>, policy: RetryPolicy): Promise<T> {
  const { maxAttempts, isRetryable, signal } = policy;
  for (let attempt = 1; ; attempt++) {
    signal?.throwIfAborted();
    try {
      return await work();
    } catch (error) {
      if (attempt === maxAttempts || signal?.aborted || !isRetryable(error)) throw error;
    }
    await waitForRetry(policy, attempt);
  }
}

function isTransient(error: unknown): boolean {
  const { retryable, durableObjectReset, overloaded } = error as PlatformError;
  return !overloaded && Boolean(retryable || durableObjectReset);
}

/** For idempotent calls only. `call` must create a new stub each time. An overloaded actor is not retried. */
export function withRetry<T>(call: () => PromiseLike<T>, signal?: AbortSignal): Promise<T> {
  return retryWithBackoff(call, { ...ACTOR_BACKOFF, isRetryable: isTransient, signal });
}

/** `withRetry`, with one timeout for all attempts. No attempt begins after it. */
export function callActor<T>(call: () => PromiseLike<T>, signal?: AbortSignal): Promise<T> {
  return withTimeout(ACTOR_TIMEOUT_MS, (timeoutSignal) => withRetry(call, timeoutSignal), signal);
}
