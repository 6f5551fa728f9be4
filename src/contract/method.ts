import type { Parameter } from "./parameters.ts";
import type { Outcome, Refused } from "./refusals.ts";

/** An entry of the method table. */
export type Method<Parameters extends readonly Parameter[] = readonly Parameter[], Result = unknown> = {
  parameters: Parameters;
  /** Whether it is safe to retry, with any arguments, when its response is lost. */
  repeatable: boolean;
  /** Turns a refusal into the method's result. A method without this throws its refusals. */
  onRefusal: ((refused: Refused) => Result) | undefined;
};

type MethodBuilder<Parameters extends readonly Parameter[]> = {
  /** It returns its refusals. */
  returnsOutcome<Result extends Outcome>(options?: {
    repeatable: false;
  }): Method<Parameters, Result | Refused>;
  /** It is always `ok`. After a refusal it returns `fallback`, with the refusal as `unconfirmed`. */
  returnsFallback<Result extends { ok: true }>(fallback: Result): Method<Parameters, Result>;
  /** It throws its refusals. */
  returnsValue<Result>(): Method<Parameters, Result>;
};

export function defineMethod<const Parameters extends readonly Parameter[]>(
  ...parameters: Parameters
): MethodBuilder<Parameters> {
  const method = { parameters, repeatable: true, onRefusal: undefined };
  return {
    returnsOutcome: (options) => ({ ...method, ...options, onRefusal: (refused) => refused }),
    returnsFallback: (fallback) => ({
      ...method,
      onRefusal: ({ refusal }) => ({ ...fallback, unconfirmed: refusal }),
    }),
    returnsValue: () => method,
  };
}

export type InputArguments<Parameters> = Parameters extends readonly [Parameter<infer Input>, ...infer Rest]
  ? Rest extends []
    ? Input
    : [...Input, ...InputArguments<Rest>]
  : [];

export type ParsedArguments<Parameters> = {
  -readonly [Index in keyof Parameters]: Parameters[Index] extends Parameter<unknown[], infer Parsed>
    ? Parsed
    : never;
};

export type MethodResult<Definition> =
  Definition extends Method<readonly Parameter[], infer Result> ? Result : never;
