/** Bytes that count against a `MemoryLimiter` until disposal. */
export type MemoryReservation = Disposable & {
  /** Counts `bytes` more. Returns false if all reservations together then exceed the limit. */
  add(bytes: number): boolean;
};

type Entry = { bytes: number; ownerId: string | undefined; reservation: WeakRef<MemoryReservation> };

/**
 * Bounds the bytes that concurrent calls keep in memory. A call of an actor that was reset never resumes, so it
 * never disposes its reservation. Such a reservation is released by `releaseOwner`, or once it is garbage-collected.
 */
export class MemoryLimiter {
  readonly #limitBytes: number;
  readonly #entries = new Set<Entry>();
  #usedBytes = 0;

  constructor(limitBytes: number) {
    this.#limitBytes = limitBytes;
  }

  get usedBytes(): number {
    return this.#usedBytes;
  }

  /** Returns an empty reservation. The caller must keep a reference to it, as `using` does. */
  reserve(ownerId?: string): MemoryReservation {
    const reservation: MemoryReservation = {
      add: (bytes) => this.#add(entry, bytes),
      [Symbol.dispose]: () => this.#release(entry),
    };
    const entry: Entry = { bytes: 0, ownerId, reservation: new WeakRef(reservation) };
    this.#entries.add(entry);
    return reservation;
  }

  /** Releases every reservation of `ownerId`. An actor calls this when it starts, for its previous instance. */
  releaseOwner(ownerId: string): void {
    for (const entry of this.#entries) if (entry.ownerId === ownerId) this.#release(entry);
  }

  #add(entry: Entry, bytes: number): boolean {
    if (this.#entries.has(entry)) {
      entry.bytes += bytes;
      this.#usedBytes += bytes;
    }
    if (this.#usedBytes > this.#limitBytes) this.#releaseCollected();
    return this.#usedBytes <= this.#limitBytes;
  }

  #releaseCollected(): void {
    for (const entry of this.#entries) if (!entry.reservation.deref()) this.#release(entry);
  }

  #release(entry: Entry): void {
    if (this.#entries.delete(entry)) this.#usedBytes -= entry.bytes;
  }
}
