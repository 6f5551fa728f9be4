import { SECOND_MS } from "../../runtime/time.ts";

/** Long enough that a new boot does not slow the first command of the sandbox that it replaces. */
const REFILL_DELAY_MS = 250;
/** The delay after a warm sandbox has failed, and between checks for free capacity. */
const RETRY_DELAY_MS = 15 * SECOND_MS;

/** Schedules when a pool next starts its missing warm sandboxes. */
export class RefillSchedule {
  dueAt = Number.POSITIVE_INFINITY;
  #notBefore = 0;

  /**
   * `hasCapacity` has one element for each consumer below its `warm` target: whether a slot appears to be available.
   */
  schedule(hasCapacity: readonly boolean[]): void {
    if (hasCapacity.length === 0) return;
    const dueAt = Date.now() + (hasCapacity.includes(true) ? REFILL_DELAY_MS : RETRY_DELAY_MS);
    this.dueAt = Math.max(this.#notBefore, Math.min(this.dueAt, dueAt));
  }

  backOff(): void {
    this.#notBefore = Date.now() + RETRY_DELAY_MS;
  }

  /** Returns true and clears `dueAt` if that time has passed. */
  consumeIfDue(): boolean {
    if (this.dueAt > Date.now()) return false;
    this.dueAt = Number.POSITIVE_INFINITY;
    return true;
  }
}
