import { getExecutionStub } from "../actors/addresses.ts";
import type { Operations } from "../actors/execution/api.ts";
import type { Outcome } from "../contract/refusals.ts";
import type { Env } from "../env.ts";
import { requireAccepted } from "./context.ts";

/** Calls the operation `name` of the execution `id`. Throws a 404 or 409 error if it is refused. */
export async function callOperation<Name extends keyof Operations>(
  env: Env,
  id: string,
  name: Name,
  ...args: Parameters<Operations[Name]>
): Promise<Awaited<ReturnType<Operations[Name]>>> {
  const { ok: _, ...result } = requireAccepted<Outcome>(await getExecutionStub(env, id).operate(name, args));
  return result as Awaited<ReturnType<Operations[Name]>>;
}
