// Node's own signals are slow to make. It also keeps a composite one while that has a listener, and with it the world
// of every actor that was reset.

export class AbortSignal {
  aborted = false;
  reason;
  listeners = [];

  static any(signals) {
    const controller = new AbortController();
    for (const signal of signals) {
      if (signal.aborted) controller.abort(signal.reason);
      else signal.addEventListener("abort", () => controller.abort(signal.reason));
    }
    return controller.signal;
  }

  addEventListener(_type, listener) {
    if (!this.listeners.includes(listener)) this.listeners = [...this.listeners, listener];
  }

  removeEventListener(_type, listener) {
    this.listeners = this.listeners.filter((other) => other !== listener);
  }

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }
}

export class AbortController {
  signal = new AbortSignal();

  abort(reason = new Error("The operation was aborted")) {
    const { signal } = this;
    if (signal.aborted) return;
    signal.aborted = true;
    signal.reason = reason;
    for (const listener of signal.listeners) if (signal.listeners.includes(listener)) listener();
  }
}
