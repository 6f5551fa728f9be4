import { SECOND_MS } from "../../runtime/time.ts";
import { FEED_LIMITS } from "./limits.ts";

/** Divides `FEED_LIMITS.batchesPerSecond` among the recently active senders. */
export class RateLimiter {
  /** The time of each sender's last batch, oldest first. */
  readonly #senders = new Map<string, number>();

  /** Records a batch from `sender`, and returns the delay before its next one. */
  getDelayMs(sender: string, now: number): number {
    this.#senders.delete(sender);
    this.#senders.set(sender, now);
    for (const [oldest, lastSeenAt] of this.#senders) {
      if (now - lastSeenAt <= FEED_LIMITS.senderTtlMs) break;
      this.#senders.delete(oldest);
    }
    return Math.round((this.#senders.size * SECOND_MS) / FEED_LIMITS.batchesPerSecond);
  }
}
