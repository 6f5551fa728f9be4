import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

const START = Date.UTC(2027, 0, 1);

const currentInstance = new AsyncLocalStorage();

/** The actor instance or container whose code is running, if any. Once it is `dead`, none of its events fire. */
export const getCurrentInstance = () => currentInstance.getStore();

const platformScope = new AsyncResource("platform");

/** Entering a scope that is kept is quicker than `currentInstance.run`. */
function getScope(instance) {
  if (!instance) return platformScope;
  instance.scope ??= currentInstance.run(instance, () => new AsyncResource("instance"));
  return instance.scope;
}

const isEarlier = (a, b) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Virtual time: a heap of events, each run together with all the promise callbacks that it causes. */
export class Clock {
  now = START;
  #heap = [];
  #order = 0;

  get elapsed() {
    return this.now - START;
  }

  /** `instance` is `null` for an event of the platform's own. Set `cancelled` on the result to drop it. */
  after(ms, run, instance = getCurrentInstance()) {
    const event = { at: this.now + Math.max(0, Math.ceil(ms)), order: this.#order++, run, instance };
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && isEarlier(event, heap[(index - 1) >> 1]); index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1];
    }
    heap[index] = event;
    return event;
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Runs events until `done()`. Returns false if that takes more than `limitMs`. */
  async runUntil(done, limitMs) {
    const deadline = this.now + limitMs;
    for (let instance; ;) {
      // A tick that is queued from a promise callback runs after all the others have.
      await new Promise(process.nextTick);
      instance?.stepped?.();
      if (done()) return true;
      const event = this.#nextBy(deadline);
      if (!event) return false;
      this.now = event.at;
      instance = event.instance;
      getScope(instance).runInAsyncScope(event.run);
    }
  }

  #nextBy(deadline) {
    while (this.#heap[0]?.at <= deadline) {
      const event = this.#pop();
      if (!event.cancelled && !event.instance?.dead) return event;
    }
    this.now = deadline;
    return undefined;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isEarlier(heap[child + 1], heap[child])) child++;
      if (!isEarlier(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    if (heap.length > 0) heap[index] = last;
    return first;
  }
}
