import type { EventEmitter } from "node:events";

/** Counts a connection or stream against its owner until it emits `close`. Returns false if the owner is at its limit. */
export type OwnerLimit = (owner: object | undefined, resource: EventEmitter) => boolean;

/** Resources without an owner share one limit. */
export function createOwnerLimit(maxCount: number): OwnerLimit {
  const counts = new Map<object | undefined, number>();
  return (owner, resource) => {
    const count = counts.get(owner) ?? 0;
    if (count >= maxCount) return false;
    counts.set(owner, count + 1);
    resource.once("close", () => {
      const remainingCount = (counts.get(owner) as number) - 1;
      if (remainingCount === 0) counts.delete(owner);
      else counts.set(owner, remainingCount);
    });
    return true;
  };
}
