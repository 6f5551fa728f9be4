import { getCurrentInstance } from "./clock.ts";

const HOP_MS = 8;
/** Longer than every deadline on a call between actors, so that a request can land after its sender gave up. */
const LONG_DELAY_MS = 45_000;

export const createTransientError = (message) => Object.assign(new Error(message), { retryable: true });

/**
 * One request and its reply, either of which may be lost or overtaken. `serve(reply)` runs on arrival.
 * A `gated` request leaves only when its sender's writes are durable, and never if the sender is reset first.
 */
export function exchange({ clock, random, faults }, where, serve, { gated = false, onFault } = {}) {
  const sender = getCurrentInstance() ?? null;
  const shouldInject = (kind) => faults.shouldInject(kind, where) && (onFault?.() ?? true);
  const delay = () => (shouldInject("longDelay") ? random.between(0, LONG_DELAY_MS) : random.spread(HOP_MS));
  return new Promise((resolve, reject) => {
    const lose = () =>
      clock.after(delay(), () => reject(createTransientError("Network connection lost.")), sender);
    const reply = (error, value) => {
      if (shouldInject("replyLost")) lose();
      else clock.after(delay(), () => (error ? reject(error) : resolve(value)), sender);
    };
    const send = () =>
      shouldInject("requestLost") ? lose() : clock.after(delay(), () => serve(reply), null);
    if (gated && sender?.whenDurable) sender.whenDurable(send);
    else send();
  });
}
