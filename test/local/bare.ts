import { startStack } from "../../local/stack.ts";

const BARE_OPTIONS = { main: `${import.meta.dirname}/fixtures/bare.worker.ts`, consumers: { bare: "Bare" } };

/** A stack on the bare fixture. `getSandbox(name)` calls the methods of one of its Durable Objects. */
export async function startBareStack(options = {}) {
  const stack = await startStack({ ...BARE_OPTIONS, ...options });
  const bare = stack.facade("bare");
  const getSandbox = (name) =>
    new Proxy(
      {},
      { get: (_, method) => (method === "then" ? undefined : (...args) => bare.call(name, method, ...args)) },
    );
  const startSandbox = async (name, startOptions?) => {
    await getSandbox(name).start(startOptions);
    return getSandbox(name);
  };
  return { ...stack, bare, getSandbox, startSandbox };
}
