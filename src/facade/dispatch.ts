import type { Caller } from "../actors/execution/api.ts";
import type { Substrate } from "../contract/index.ts";
import type { Method } from "../contract/method.ts";
import { METHODS, type Methods } from "../contract/methods.ts";
import type { Parameter } from "../contract/parameters.ts";
import { parseField } from "../contract/schemas.ts";
import { createInputError, Refusal, toRefusedOutcome } from "../runtime/refusal.ts";
import type { Consumer } from "./consumer.ts";
import { HANDLERS } from "./handlers.ts";
import { requirePermitted } from "./policy.ts";

type UntypedMethods = Record<string, ((...args: unknown[]) => Promise<unknown>) | undefined>;

/** Returns the parsed argument, or throws the refusal that names the field at fault. */
function parseArgument<T>({ name, schema }: Parameter<unknown[], T>, value: unknown): T {
  const result = parseField(name, schema, value);
  if (result.ok) return result.value;
  if (result.field.startsWith("input.approval")) {
    throw new Refusal({ kind: "attestation-rejected", code: "invalid-input", reason: result.reason });
  }
  throw createInputError("invalid-input", result.reason);
}

/** The entry point of every transport: parses the arguments, authorizes each recipe, and calls the method's handler. */
export async function dispatch(
  consumer: Consumer,
  name: keyof Methods,
  rawArgs: unknown[],
): Promise<unknown> {
  const method: Method = METHODS[name];
  try {
    const args = method.parameters.map((parameter, index) => parseArgument(parameter, rawArgs[index]));
    const recipes = method.parameters.flatMap(({ getRecipe }, index) => getRecipe?.(args[index]) ?? []);
    for (const recipe of recipes) requirePermitted(consumer.config, recipe, consumer.env);
    const handler = (HANDLERS as unknown as UntypedMethods)[name];
    if (handler) return await handler(consumer, ...args);
    const [key, ...rest] = args as [string, ...unknown[]];
    const caller: Caller[] = recipes[0] ? [consumer.getCaller(key, recipes[0])] : [];
    const send = async (execution: object): Promise<unknown> =>
      (execution as UntypedMethods)[name]?.(...caller, ...rest);
    return await (method.repeatable
      ? consumer.callExecution(key, send)
      : send(consumer.getExecutionStub(key)));
  } catch (error) {
    if (!method.onRefusal) throw error;
    return method.onRefusal(toRefusedOutcome(error));
  }
}

/** What the consumer's service binding offers, for a transport inside the Worker. */
export function createSubstrateApi(consumer: Consumer): Substrate {
  const names = Object.keys(METHODS) as (keyof Methods)[];
  const methods = names.map((name) => [name, (...args: unknown[]) => dispatch(consumer, name, args)]);
  return Object.fromEntries(methods);
}
