import type { Capacity } from "./capacity.ts";
import type { Slot } from "./pool-store.ts";
import type { Quotas } from "./quotas.ts";

type PoolView = {
  slots: ReadonlyMap<string, Slot>;
  warmSlots: ReadonlyMap<string, Slot>;
  allSlots: Slot[];
  capacity: Capacity;
  quotas: Quotas;
};

/** Counts a pool's ordinary slots and warm slots together, since both use containers. */
export class Occupancy {
  readonly #pool: PoolView;

  constructor(pool: PoolView) {
    this.#pool = pool;
  }

  /** A slot counts once while its warm sandbox is being evicted for a key. */
  get busy(): number {
    const { slots, warmSlots, capacity } = this.#pool;
    return Math.max(slots.size, Math.min(capacity.cap, slots.size + warmSlots.size));
  }

  /** The slot count of each consumer, excluding warm sandboxes that are being evicted. */
  get byConsumer(): Record<string, number> {
    const counts = new Map<string, number>();
    for (const { consumer, warm } of this.#pool.allSlots)
      if (warm !== "yielding") counts.set(consumer, (counts.get(consumer) ?? 0) + 1);
    return Object.fromEntries(counts);
  }

  countWarm(consumer: string): number {
    return [...this.#pool.warmSlots.values()].filter((slot) => slot.consumer === consumer).length;
  }

  /** Whether the keys and warm sandboxes of `consumer` together exceed its `maxSandboxes`. */
  isOverQuota(consumer: string): boolean {
    return this.countWarm(consumer) > this.#pool.quotas.getRemaining(consumer);
  }

  /** Whether a warm sandbox must stop before another key of `consumer` may start a container. */
  needsEviction(consumer: string): boolean {
    const { slots, warmSlots, capacity } = this.#pool;
    if (warmSlots.size === 0) return false;
    const ticketedCount = [...slots.values()].filter(({ claim }) => claim && !claim.waitingSince).length;
    return ticketedCount + warmSlots.size >= capacity.admissionLimit || this.isOverQuota(consumer);
  }
}
