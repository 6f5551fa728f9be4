/** A Fenwick tree over marked indexes. It counts and finds marks in logarithmic time. */
export class RankIndex {
  readonly #sums: Int32Array;

  constructor(capacity: number) {
    this.#sums = new Int32Array(capacity + 1);
  }

  add(index: number, delta: 1 | -1): void {
    for (let node = index + 1; node < this.#sums.length; node += node & -node) {
      this.#sums[node] = (this.#sums[node] ?? 0) + delta;
    }
  }

  countBefore(index: number): number {
    let markCount = 0;
    for (let node = index; node > 0; node -= node & -node) markCount += this.#sums[node] ?? 0;
    return markCount;
  }

  /** Returns the index of the mark that has `rank` marks before it. */
  findIndex(rank: number): number {
    let index = 0;
    let remaining = rank;
    for (let step = 1 << (31 - Math.clz32(this.#sums.length - 1)); step > 0; step >>= 1) {
      const markCount = this.#sums[index + step];
      if (markCount !== undefined && markCount <= remaining) {
        index += step;
        remaining -= markCount;
      }
    }
    return index;
  }
}
