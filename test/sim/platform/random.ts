/** A seeded source of every choice in a history (mulberry32). */
export class Random {
  #state;

  constructor(seed) {
    this.#state = Math.imul(seed, 0x9e3779b1) >>> 0;
  }

  next() {
    this.#state = (this.#state + 0x6d2b79f5) >>> 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 15), this.#state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  }

  chance(probability) {
    return this.next() < probability;
  }

  /** From `min` to `max`, both included. */
  between(min, max) {
    return min + Math.floor(this.next() * (max - min + 1));
  }

  /** Up to `max`, with every order of magnitude as likely as any other. */
  spread(max) {
    return Math.floor((max + 1) ** this.next()) - 1;
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  /** A key of `weights`, in proportion to its value. */
  weighted(weights) {
    let left = this.next() * Object.values(weights).reduce((sum, weight) => sum + weight, 0);
    return Object.keys(weights).find((name) => {
      left -= weights[name];
      return left < 0;
    });
  }

  id() {
    return this.next().toString(36).slice(2) + this.next().toString(36).slice(2);
  }
}
