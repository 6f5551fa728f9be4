import { tracing } from "cloudflare:workers";
import { getErrorMessage } from "./refusal.ts";

export type SpanName = "admission" | "boot" | "checkout" | "restore" | "job" | "checkpoint";

/** Never the text of a command, its output or its `env`. */
export type SpanAttributes = Record<string, string | number | boolean | undefined>;

/** What a result adds to its span. With a `refusal`, the span has failed. */
type Describe<T> = (result: T) => SpanAttributes & { refusal?: string };

/** Runs `work` in a span of the platform's tracing. Its name and attributes start with `substrate.`. */
export function withSpan<T>(
  name: SpanName,
  facts: SpanAttributes,
  work: () => T | Promise<T>,
  describe?: Describe<T>,
): Promise<T> {
  return tracing.enterSpan(`substrate.${name}`, async (span) => {
    const note = (more: ReturnType<Describe<T>>): void => {
      for (const [fact, value] of Object.entries(more))
        if (value !== undefined) span.setAttribute(`substrate.${fact}`, value);
      if (more.refusal) span.setStatus({ code: "error", message: more.refusal });
    };
    note(facts);
    try {
      const result = await work();
      note(describe?.(result) ?? {});
      return result;
    } catch (error) {
      note({ refusal: getErrorMessage(error) });
      throw error;
    }
  });
}
