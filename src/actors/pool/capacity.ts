import type { Settings } from "../../config/settings.ts";
import type { PoolName } from "../../contract/index.ts";
import type { Controls, PoolStore } from "./pool-store.ts";

type Store = Pick<PoolStore, "loadControls" | "saveControls">;

/**
 * A pool's slot count. `cap` is the configured value, unless an operator has overridden it. `admissionLimit` is the
 * part of `cap` that is known to fit under `CONTAINERS_CEILING`. It decreases immediately, and increases only after
 * `CeilingCoordinator` has recounted the other pools.
 */
export class Capacity {
  readonly configuredCap: number;
  /** True if a deploy or a rollback has changed the caps or the ceiling since the pool last ran. */
  readonly redeployed: boolean;
  readonly #pool: PoolName;
  readonly #store: Store;
  readonly #settingsFingerprint: string;
  readonly #ceiling: number;
  readonly #isMisconfigured: boolean;
  #controls: Controls;

  /** With invalid `settings` the cap is 0, and the stored controls are left unchanged for the next deployment. */
  constructor(pool: PoolName, settings: Settings, store: Store) {
    this.#isMisconfigured = settings.problems.length > 0;
    this.configuredCap = this.#isMisconfigured ? 0 : (settings.caps[pool] ?? 0);
    this.#pool = pool;
    this.#store = store;
    this.#settingsFingerprint = JSON.stringify([settings.caps, settings.ceiling, 0]);
    this.#ceiling = settings.ceiling;
    this.#controls = store.loadControls();
    const { override, admissionLimit } = this.#controls;
    this.redeployed =
      !this.#isMisconfigured &&
      [override, admissionLimit].some(
        (control) => control && control.settingsFingerprint !== this.#settingsFingerprint,
      );
    if (!this.redeployed) return;
    // An override is deleted permanently when the settings that it was validated against change.
    if (override?.settingsFingerprint !== this.#settingsFingerprint)
      this.#updateControls({ override: undefined });
    this.#setAdmissionLimit(
      admissionLimit && admissionLimit.ceiling <= this.#ceiling ? admissionLimit.slots : 0,
    );
  }

  get cap(): number {
    return this.#isMisconfigured ? 0 : (this.#controls.override?.cap ?? this.configuredCap);
  }

  get admissionLimit(): number {
    return Math.min(this.cap, this.#controls.admissionLimit?.slots ?? 0);
  }

  get draining(): boolean {
    return this.#controls.draining ?? false;
  }

  countFreeSlots(busyCount: number): number {
    return this.draining ? 0 : this.admissionLimit - busyCount;
  }

  setDraining(draining: boolean): void {
    this.#updateControls({ draining });
  }

  setCap(cap: number | undefined): void {
    if (this.#isMisconfigured)
      throw new Error(
        `cannot set the cap of pool "${this.#pool}" to ${cap ?? "its default"}: a setting is invalid`,
      );
    const { admissionLimit } = this;
    this.#updateControls({
      override: cap === undefined ? undefined : { cap, settingsFingerprint: this.#settingsFingerprint },
    });
    this.#setAdmissionLimit(admissionLimit);
  }

  /**
   * `otherPoolSlots` is the maximum number of sandboxes that the other pools reported they may run, after `cap` was
   * set.
   */
  raiseAdmissionLimit(otherPoolSlots: number): void {
    const availableSlots = Math.min(this.cap, this.#ceiling - otherPoolSlots);
    if (availableSlots > this.admissionLimit) this.#setAdmissionLimit(availableSlots);
  }

  #setAdmissionLimit(slots: number): void {
    this.#updateControls({
      admissionLimit: {
        slots: Math.min(slots, this.cap),
        ceiling: this.#ceiling,
        settingsFingerprint: this.#settingsFingerprint,
      },
    });
  }

  #updateControls(change: Controls): void {
    this.#controls = { ...this.#controls, ...change };
    this.#store.saveControls(this.#controls);
  }
}
