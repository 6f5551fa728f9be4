/** An object's one alarm. It is only ever moved earlier, so a handler must tolerate an early wake. */
export class Alarm {
  readonly #storage: Pick<DurableObjectStorage, "setAlarm">;
  #scheduledAt = Number.POSITIVE_INFINITY;

  constructor(storage: Pick<DurableObjectStorage, "setAlarm">) {
    this.#storage = storage;
  }

  /** Pass the earliest of all deadlines: after a restart, the first call replaces the stored alarm. */
  scheduleAlarm(time: number): void {
    if (time >= this.#scheduledAt) return;
    this.#scheduledAt = time;
    // An alarm that is set to the time of the one being handled is dropped with it.
    void this.#storage.setAlarm(Math.max(time, Date.now() + 1));
  }

  /** Call first in the handler. */
  markFired(): void {
    this.#scheduledAt = Number.POSITIVE_INFINITY;
  }
}
