/** The highest rate of each fault, per chance that it gets. */
const RATES = {
  reset: 0.04,
  resetAfterCommit: 0.04,
  requestLost: 0.08,
  replyLost: 0.08,
  longDelay: 0.05,
  alarmLate: 0.5,
  alarmTwice: 0.3,
  bootFails: 0.3,
  bootHangs: 0.1,
  containerDies: 0.4,
  destroyFails: 0.4,
  supervisorHangs: 0.2,
  monitorFails: 0.4,
  hostRestarts: 0.4,
  noSpaceForTwoWorkspaces: 0.5,
  actorStalls: 0.03,
  overloaded: 0.04,
  checkoutFails: 0.2,
  r2Fails: 0.5,
  r2Hangs: 0.1,
};

/** Each history turns on its own few kinds, so that no kind always hides what another would show. */
export class Faults {
  counts = {};
  #rates;
  #random;
  #log;

  /** `only` has the rates of a history that is to have no other faults. */
  constructor(random, log, only) {
    const share = random.pick([0.15, 0.4, 0.7, 1]);
    this.#rates = Object.fromEntries(
      Object.entries(RATES).map(([kind, rate]) => [kind, random.chance(share) ? rate * random.next() : 0]),
    );
    if (only) this.#rates = only;
    this.#random = random;
    this.#log = log;
  }

  shouldInject(kind, where) {
    if (!(this.#rates[kind] > 0 && this.#random.chance(this.#rates[kind]))) return false;
    this.counts[kind] = (this.counts[kind] ?? 0) + 1;
    this.#log("FAULT", kind, where);
    return true;
  }

  stop() {
    this.#rates = {};
  }
}

export const FAULT_KINDS = Object.keys(RATES);
