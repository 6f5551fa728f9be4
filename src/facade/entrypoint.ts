import { WorkerEntrypoint } from "cloudflare:workers";
import type { ConsumerConfig } from "../config/consumers.ts";
import { getDeclarations } from "../config/declarations.ts";
import type { DeclaredConsumer } from "../contract/declarations.ts";
import type { Substrate } from "../contract/index.ts";
import { METHODS, type Methods } from "../contract/methods.ts";
import type { Env } from "../env.ts";
import { Consumer } from "./consumer.ts";
import { dispatch } from "./dispatch.ts";

export type FacadeClass<Declared extends string = never, Host extends string = string> = new (
  ctx: ExecutionContext,
  env: Env,
) => WorkerEntrypoint<Env> & Substrate<Declared, Host>;

/** The class that a consumer's service binding reaches. RPC finds only what is on its prototype. */
export function createEntrypoint<Declared extends string, Host extends string>(
  config: ConsumerConfig,
): FacadeClass<Declared, Host> {
  class Facade extends WorkerEntrypoint<Env> {
    static readonly consumerName: DeclaredConsumer["consumerName"] = config.name;
    static readonly declarations: DeclaredConsumer["declarations"] = getDeclarations;
  }
  for (const name of Object.keys(METHODS) as (keyof Methods)[]) {
    function method(this: { env: Env }, ...args: unknown[]): Promise<unknown> {
      return dispatch(new Consumer(this.env, config), name, args);
    }
    Object.defineProperty(Facade.prototype, name, { value: method, writable: true, configurable: true });
  }
  return Facade as unknown as FacadeClass<Declared, Host>;
}
