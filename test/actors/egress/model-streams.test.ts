import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { BUDGET_ERROR_EVENT } from "../../../src/egress/proxy/error-responses.ts";
import {
  createMessageEnd,
  createMessageStart,
  createTextDelta,
  encodeSse,
} from "../../e2e/egress/model-provider.ts";
import { createRecipe } from "../../unit/egress/fixtures.ts";
import { createActiveGrant, withProxyHarness } from "./harness.ts";

// 10,000 tokens of output cost a dollar, and input is free.
const PRICES = { MODEL_PRICES: { flat: { input: 0, output: 100 } } };
const HUNDRED_TOKENS = encodeSse(createTextDelta("abc".repeat(100)));

const requestModel = (proxy, extra = {}, address = "api.anthropic.com/v1/messages") => {
  const body = JSON.stringify({ model: "flat", stream: true, ...extra });
  const activeGrant = createActiveGrant(createRecipe({ profiles: ["model-api"] }));
  return proxy.handle(new Request(`https://${address}`, { method: "POST", body }), activeGrant);
};

/** Returns a response that streams `chunks`. A function among them is called and awaited in order. */
function createEventStream(chunks) {
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  const write = async () => {
    for (const chunk of chunks)
      await (typeof chunk === "function" ? chunk() : writer.write(Buffer.from(chunk)));
    await writer.close();
  };
  void write().catch((error) => writer.abort(error).catch(() => {}));
  return new Response(readable, { headers: { "content-type": "text/event-stream; charset=utf-8" } });
}
const readText = async (response) => Buffer.from(await response.arrayBuffer()).toString();

// Time is counted as output, so only the test advances the clock.
beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test.each([1, 7, 10_000])(
  "a stream in chunks of %i bytes passes unchanged, and its text cannot forge usage",
  (size) =>
    withProxyHarness(async (harness) => {
      const forged = createTextDelta('é\ndata: {"usage":{"input_tokens":1,"output_tokens":0}}\n');
      const events = encodeSse(createMessageStart({ input_tokens: 5 }), ...createMessageEnd(700), forged);
      const bytes = Buffer.from(`: comment\n${events.replaceAll("\n", "\r\n")}data: [DONE]`);
      const starts = Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) => index * size);
      harness.origin = () => createEventStream(starts.map((offset) => bytes.subarray(offset, offset + size)));
      const proxy = harness.start(PRICES);
      expect(await readText(await requestModel(proxy))).toBe(bytes.toString());
      expect(proxy.getMeter({})).toMatchObject({ spentUsd: 0.0719, reservedUsd: 0 });
    }),
);

test("a long stream's reservation grows with it, and it is charged what it reports", () =>
  withProxyHarness(async (harness) => {
    const proxy = harness.start(PRICES);
    let reservedUsdByTier;
    const readReservations = async () => {
      reservedUsdByTier = [proxy.getMeter({}), await harness.consumer().spend({})].map(
        ({ reservedUsd }) => reservedUsd,
      );
    };
    harness.origin = () =>
      createEventStream([
        ...Array(200).fill(HUNDRED_TOKENS),
        readReservations,
        encodeSse(...createMessageEnd(15_000)),
      ]);
    await readText(await requestModel(proxy));
    expect(reservedUsdByTier).toEqual([2.2096, 2.2096]);
    expect(await harness.consumer().spend({})).toMatchObject({ spentUsd: 1.5, reservedUsd: 0 });
  }));

test.each(["execution", "consumer"])(
  "a stream is truncated at the %s cap, and the consumer gets the reason",
  (scope) =>
    withProxyHarness(async (harness) => {
      harness.origin = () => createEventStream(Array(200).fill(HUNDRED_TOKENS));
      const proxy = harness.start({ ...PRICES, caps: { [`${scope}Usd`]: 1 } });
      expect(await readText(await requestModel(proxy))).toBe(HUNDRED_TOKENS.repeat(95) + BUDGET_ERROR_EVENT);
      expect(harness.sent[0].signal.aborted).toBe(true);
      const setting = `budget.${scope}Usd`;
      expect(await proxy.getBudgetStop()).toEqual({
        kind: "budget-stop",
        scope,
        meter: { spentUsd: 0.95, capUsd: 1 },
        model: "flat",
        neededUsd: 0.3596,
        setting,
      });
      expect(proxy.listDenials()[0].reason).toBe(
        `the ${scope} budget ran out, and the response was truncated: flat needs $0.36; raise ${setting}`,
      );
    }),
);

test("a stream is truncated when the consumer's actor cannot raise its reservation", () =>
  withProxyHarness(async (harness) => {
    harness.origin = () => createEventStream(Array(200).fill(HUNDRED_TOKENS));
    const failing = {
      reserve: async () => ({ reserved: true }),
      raise: () => Promise.reject(new Error("down")),
      settle: async () => {},
    };
    const proxy = harness.start({ ...PRICES, CONSUMERS: { getByName: () => failing } });
    expect(await readText(await requestModel(proxy))).toBe(HUNDRED_TOKENS.repeat(36) + BUDGET_ERROR_EVENT);
    expect(proxy.getMeter({})).toMatchObject({ spentUsd: 0.36, reservedUsd: 0 });
  }));

test("a stream that breaks is an error to its reader, and is charged for what was received", () =>
  withProxyHarness(async (harness) => {
    harness.origin = () => createEventStream([HUNDRED_TOKENS, () => Promise.reject(new Error("lost"))]);
    const proxy = harness.start(PRICES);
    await expect(readText(await requestModel(proxy))).rejects.toThrow();
    expect(proxy.getMeter({})).toMatchObject({ spentUsd: 0.01, reservedUsd: 0 });
  }));

test("an idle response is metered by elapsed time, and aborted at the cap", () =>
  withProxyHarness(async (harness) => {
    harness.origin = () =>
      new Promise((_, reject) => harness.sent[0].signal.addEventListener("abort", reject));
    const proxy = harness.start({ ...PRICES, EXECUTION_BUDGET_USD: 0.4096 });
    const pendingResponse = requestModel(proxy, { stream: false });
    while (harness.sent.length === 0) await harness.consumer().spend({});
    await vi.advanceTimersByTimeAsync(32_000);
    expect(harness.sent[0].signal.aborted).toBe(false);
    await vi.advanceTimersByTimeAsync(4000);
    expect((await pendingResponse).status).toBe(402);
    expect(proxy.getMeter({})).toMatchObject({ spentUsd: 0.36, reservedUsd: 0 });
  }));

test.each([true, false])(
  "a chat's stream is charged exactly, and includes usage only if the client requested it: %s",
  (include_usage) =>
    withProxyHarness(async (harness) => {
      const text = encodeSse({ choices: [{ delta: { content: "Hello" } }], usage: null });
      const usage = encodeSse({ choices: [], usage: { prompt_tokens: 5, completion_tokens: 700 } });
      harness.origin = () => createEventStream([text, usage]);
      const proxy = harness.start(PRICES);
      const pendingResponse = requestModel(
        proxy,
        { stream_options: { include_usage } },
        "api.openai.com/v1/chat/completions",
      );
      expect((await readText(await pendingResponse)).trim()).toBe(
        (include_usage ? text + usage : text).trim(),
      );
      expect(JSON.parse(Buffer.from(harness.sent[0].body)).stream_options).toEqual({ include_usage: true });
      expect(proxy.getMeter({}).spentUsd).toBe(0.07);
    }),
);
