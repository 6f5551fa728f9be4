/** Serializes the steps of saves and restores. A call can arrive twice, or after its caller has timed out. */
export class StepQueue {
  readonly #started = new Map<string, Promise<unknown>>();
  #pauseEpoch = 0;
  #lastStep: Promise<unknown> = Promise.resolve();

  /** Runs `step` once for each `name` and pause epoch, and throws for a stale epoch. A retry gets the first result. */
  runOnce<T>(pauseEpoch: number, name: string, step: () => Promise<T>): Promise<T> {
    if (pauseEpoch < this.#pauseEpoch)
      throw new Error(
        `step "${name}" has the stale pause epoch ${pauseEpoch}: the current epoch is ${this.#pauseEpoch}`,
      );
    if (pauseEpoch > this.#pauseEpoch) this.#started.clear();
    this.#pauseEpoch = pauseEpoch;
    if (!this.#started.has(name)) {
      this.#lastStep = this.#lastStep.then(step, step);
      this.#started.set(name, this.#lastStep);
    }
    return this.#started.get(name) as Promise<T>;
  }
}
