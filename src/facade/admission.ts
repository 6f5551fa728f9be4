import type { AttemptOutcome, PoolName, SubstrateRecipe } from "../contract/index.ts";
import { withSpan } from "../runtime/tracing.ts";
import type { Consumer } from "./consumer.ts";
import { selectPool } from "./policy.ts";

/**
 * One attempt at a slot, which waits up to `timeoutMs` if that is given. A key holds one slot: a running sandbox
 * that serves the recipe keeps its own, and one that does not is saved and stopped, or the key stays queued.
 */
export async function attemptAdmission(
  consumer: Consumer,
  key: string,
  recipe: SubstrateRecipe,
  timeoutMs?: number,
): Promise<AttemptOutcome> {
  const name = consumer.getSandboxName(key);
  const requestedPool = selectPool(consumer.config, recipe);
  const otherPools = consumer.pools.filter((pool) => pool !== requestedPool);
  const startedAt = Date.now();
  const attemptInPool = (pool: PoolName): Promise<AttemptOutcome> =>
    withSpan(
      "admission",
      { consumer: name.consumer, key, pool },
      () =>
        consumer.callPool(pool, (actor) =>
          timeoutMs === undefined ? actor.attempt(name) : actor.wait(name, timeoutMs),
        ),
      ({ admitted }) => ({ admitted }),
    );
  const slotStates = await Promise.all(
    otherPools.map((pool) => consumer.callPool(pool, (actor) => actor.standing(name.id))),
  );
  const runningPool = otherPools[slotStates.indexOf("claimed")];
  if (runningPool && requestedPool === consumer.pools[0]) {
    await consumer.leavePools(key, [requestedPool]);
    return attemptInPool(runningPool);
  }
  const outcome = await attemptInPool(requestedPool);
  if (!outcome.admitted || !slotStates.some(Boolean)) return outcome;
  if (runningPool)
    await consumer.callExecution(key, (execution) =>
      execution.checkpointWithTimeout(startedAt + (timeoutMs ?? 0) - Date.now()),
    );
  if (!(await consumer.leavePools(key, otherPools))) return outcome;
  await consumer.leavePools(key, [requestedPool]);
  return { admitted: false, ...(await consumer.callPool(requestedPool, (actor) => actor.enqueue(name))) };
}
