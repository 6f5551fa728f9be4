import { callOverHttp } from "../src/client/connect.ts";

/** Behaves like a service binding to any entrypoint of a local stack, except that void is null. */
export function createFacade<Facade extends object>(
  stack: { url: string; token: string },
  consumer: string,
): Facade {
  const target = { url: stack.url, token: stack.token, consumer, retries: 0 };
  return new Proxy({} as Facade, {
    get(_target: Facade, method: string | symbol): unknown {
      if (typeof method === "symbol" || method === "then") return undefined;
      return (...args: unknown[]) => callOverHttp(target, method, args);
    },
  });
}
