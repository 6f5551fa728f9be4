import { listPoolNames } from "../../config/images.ts";
import { getSettings } from "../../config/settings.ts";
import type { PoolName } from "../../contract/index.ts";
import type { Env } from "../../env.ts";
import { withRetry } from "../../runtime/retry.ts";
import { SECOND_MS, withTimeout } from "../../runtime/time.ts";
import { getCapCoordinatorStub, getPoolStub } from "../addresses.ts";
import type { CapChanges } from "./api.ts";
import type { Capacity } from "./capacity.ts";
import { changeCaps, sum } from "./caps.ts";

const RECOUNT_INTERVAL_MS = 5 * SECOND_MS;

/**
 * Keeps the sum of all pools' sandboxes within `CONTAINERS_CEILING` across cap changes, deploys and rollbacks. A pool
 * raises its admission limit only after counting how many sandboxes the other pools may run. It exposes its new cap
 * before it counts, so when two pools race, at least one sees the other's cap.
 */
export class CeilingCoordinator {
  readonly #env: Env;
  readonly #pool: PoolName;
  readonly #capacity: Capacity;
  readonly #onChange: () => void;
  #pendingRecount: Promise<void> | undefined;
  #lastRecountAt: number | undefined;
  #changeQueue: Promise<unknown> = Promise.resolve();

  constructor(env: Env, pool: PoolName, capacity: Capacity, onChange: () => void) {
    this.#env = env;
    this.#pool = pool;
    this.#capacity = capacity;
    this.#onChange = onChange;
  }

  /** The number of slots by which the admission limit is below the cap, once a recount has finished. */
  get withheldSlots(): number {
    return this.#lastRecountAt === undefined ? 0 : this.#capacity.cap - this.#capacity.admissionLimit;
  }

  /** The time of the next recount, or infinity if none is needed or one is in progress. */
  get nextRecountAt(): number {
    return this.#isBelowCap && !this.#pendingRecount
      ? (this.#lastRecountAt ?? 0) + RECOUNT_INTERVAL_MS
      : Number.POSITIVE_INFINITY;
  }

  get isRecounting(): boolean {
    return this.#pendingRecount !== undefined;
  }

  /** Never rejects. A pool that does not respond may run any number of sandboxes, so the limit is then unchanged. */
  recount(): Promise<void> {
    if (this.#pendingRecount) return this.#pendingRecount;
    const recount: Promise<void> = this.#countOtherPools(() => this.#pendingRecount === recount)
      .catch(() => undefined)
      .then(() => {
        if (this.#pendingRecount !== recount) return;
        this.#pendingRecount = undefined;
        this.#lastRecountAt = Date.now();
        this.#onChange();
      });
    this.#pendingRecount = recount;
    return recount;
  }

  /** After a deploy, the recount also wakes the other pools, so that all of them delete their overrides together. */
  async start(): Promise<void> {
    if (this.#capacity.redeployed || this.#isBelowCap) await this.recount();
  }

  async setCap(cap: number | undefined): Promise<void> {
    // A recount that started before this change is stale.
    this.#pendingRecount = undefined;
    this.#capacity.setCap(cap);
    this.#onChange();
    if (this.#isBelowCap) await this.recount();
  }

  /** Serializes the changes. */
  changeCaps(changes: CapChanges): Promise<string | undefined> {
    const change = this.#changeQueue.then(() => changeCaps(this.#env, changes));
    this.#changeQueue = change.catch(() => {});
    return change;
  }

  get #isBelowCap(): boolean {
    return this.#capacity.admissionLimit < this.#capacity.cap;
  }

  async #countOtherPools(isCurrent: () => boolean): Promise<void> {
    const otherPools = await Promise.all(
      listPoolNames()
        .filter((pool) => pool !== this.#pool)
        .map((pool) =>
          withTimeout(RECOUNT_INTERVAL_MS, () => withRetry(() => getPoolStub(this.#env, pool).inspect())),
        ),
    );
    if (!isCurrent()) return;
    this.#capacity.raiseAdmissionLimit(
      sum(otherPools.map(({ cap, holders }) => Math.max(cap, holders.length))),
    );
    if (this.#capacity.cap + sum(otherPools.map(({ cap }) => cap)) > getSettings(this.#env).ceiling)
      void getCapCoordinatorStub(this.#env)
        .changeCaps({})
        .catch(() => undefined);
  }
}
