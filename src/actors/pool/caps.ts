import { getSettings } from "../../config/settings.ts";
import type { PoolInspection } from "../../contract/inspection.ts";
import type { Env } from "../../env.ts";
import { callActor } from "../../runtime/retry.ts";
import { getPoolStub, inspectPools } from "../addresses.ts";
import type { CapChanges } from "./api.ts";

/**
 * Applies all of `changes`, or none of them and returns the reason. Calls must not overlap. Decreases are applied
 * before increases, so the sum of the caps stays within the ceiling after a partial failure.
 */
export async function changeCaps(env: Env, changes: CapChanges): Promise<string | undefined> {
  const { ceiling, problems } = getSettings(env);
  if (problems.length > 0) return `cannot change a cap while a setting is invalid: ${problems.join("; ")}`;
  const inspectAllPools = (): Promise<PoolInspection[]> => callActor(() => inspectPools(env));
  const getTargetCap = ({ pool, cap, configuredCap }: PoolInspection): number =>
    changes[pool] === undefined ? cap : (changes[pool] ?? configuredCap);
  const applyCaps = (
    pools: PoolInspection[],
    selectCap: (pool: PoolInspection) => number,
  ): Promise<unknown> =>
    Promise.all(
      pools.map((pool) => {
        const cap = selectCap(pool) === pool.configuredCap ? undefined : selectCap(pool);
        return callActor(() => getPoolStub(env, pool.pool).setCap(cap));
      }),
    );

  let current = await inspectAllPools();
  // A pool that was inactive during a deploy and its rollback still has an override that the other pools have
  // deleted.
  if (sum(current.map(({ cap }) => cap)) > ceiling) {
    const stale = current.filter(({ cap, configuredCap }) => cap > configuredCap);
    await applyCaps(stale, ({ configuredCap }) => configuredCap);
    current = await inspectAllPools();
  }
  const total = sum(current.map(getTargetCap));
  if (total > ceiling)
    return `the caps would add up to ${total}, which is over CONTAINERS_CEILING (${ceiling})`;

  const lowered = current.filter((pool) => getTargetCap(pool) < pool.cap);
  const raised = current.filter((pool) => getTargetCap(pool) > pool.cap);
  // Lowering a cap stops no sandbox, so another pool cannot use those slots until they are released.
  const peak = sum(current.map((pool) => Math.max(getTargetCap(pool), pool.holders.length)));
  if (raised.length > 0 && peak > ceiling)
    return `${peak} sandboxes could then run, which is over CONTAINERS_CEILING (${ceiling}); lower a cap first, and raise another when its slots are free`;
  await applyCaps(lowered, getTargetCap);
  await applyCaps(raised, getTargetCap);
  return undefined;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
