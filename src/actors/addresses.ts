import { SELF_CHECK } from "../config/consumers.ts";
import { listPoolNames } from "../config/images.ts";
import type { PoolInspection, PoolName } from "../contract/index.ts";
import type { Env } from "../env.ts";
import type { ConsumerApi, DeploymentApi } from "./consumer/api.ts";
import type { ExecutionApi } from "./execution/api.ts";
import type { FeedApi } from "./feed/api.ts";
import type { PoolApi } from "./pool/api.ts";

/** An actor's methods as async functions, which is how a stub behaves for values that are cloned. */
export type Remote<Api> = Pick<Fetcher, "fetch"> & {
  [Name in keyof Api]: Api[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

/** A stub is unusable after an exception, so callers make one for each call. */
function getStub<Api>(namespace: DurableObjectNamespace, name: string): Remote<Api> {
  return namespace.getByName(name) as unknown as Remote<Api>;
}

export function getExecutionStub(env: Pick<Env, "EXECUTIONS">, id: string): Remote<ExecutionApi> {
  return getStub(env.EXECUTIONS, id);
}

export function getPoolStub(env: Pick<Env, "POOLS">, pool: PoolName): Remote<PoolApi> {
  return getStub(env.POOLS, pool);
}

export function inspectPools(env: Pick<Env, "POOLS">): Promise<PoolInspection[]> {
  return Promise.all(listPoolNames().map((pool) => getPoolStub(env, pool).inspect()));
}

/** Every cap change is sent to the first pool, which serializes the changes. */
export function getCapCoordinatorStub(env: Pick<Env, "POOLS">): Remote<Pick<PoolApi, "changeCaps">> {
  return getPoolStub(env, listPoolNames()[0] as PoolName);
}

/**
 * The deployment has its own consumer for its checks. That consumer's actor stores check results and ended sessions.
 */
export function getDeploymentStub(env: Pick<Env, "CONSUMERS">): Remote<DeploymentApi> {
  return getStub(env.CONSUMERS, SELF_CHECK.name);
}

export function getConsumerStub(env: Pick<Env, "CONSUMERS">, consumer: string): Remote<ConsumerApi> {
  return getStub(env.CONSUMERS, consumer);
}

export function getFeedStub(env: Pick<Env, "FEED">): Remote<FeedApi> {
  return getStub(env.FEED, "feed");
}
