import type { EventDetail, PoolLevel, PoolName } from "../../contract/index.ts";
import type { Publisher } from "../feed/publisher.ts";
import type { SandboxName } from "../names.ts";

export type AdmissionAction = Extract<EventDetail, { type: "admission" }>["action"];

/** Publishes a pool's events. Each carries the resulting `PoolLevel`, from which the Feed builds its history. */
export class PoolEventPublisher {
  readonly #pool: PoolName;
  readonly #publisher: Publisher;
  readonly #getLevel: () => PoolLevel;
  #lastPublished: { cap: number; queued: number; lossCount: number } | undefined;

  constructor(pool: PoolName, publisher: Publisher, getLevel: () => PoolLevel) {
    this.#pool = pool;
    this.#publisher = publisher;
    this.#getLevel = getLevel;
  }

  publish(name: SandboxName | undefined, action: AdmissionAction, waitedMs?: number, at = Date.now()): void {
    const level = this.#getLevel();
    const subject = { pool: this.#pool, consumer: name?.consumer, key: name?.key };
    this.#publisher.markUnsent();
    this.#publisher.publish({ type: "admission", action, at, ...subject, ...level, waitedMs });
    this.#lastPublished = { cap: level.cap, queued: level.queued, lossCount: this.#publisher.lossCount };
  }

  /** Publishes a "changed" event if `cap` or `queued` differs from the last published level, or if events were lost. */
  publishIfChanged(cap: number, queued: number): void {
    const { lossCount } = this.#publisher;
    this.#lastPublished ??= { cap, queued, lossCount };
    if (
      cap !== this.#lastPublished.cap ||
      queued !== this.#lastPublished.queued ||
      lossCount !== this.#lastPublished.lossCount
    )
      this.publish(undefined, "changed");
  }
}
