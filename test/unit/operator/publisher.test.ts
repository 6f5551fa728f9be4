import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { FEED_LIMITS } from "../../../src/actors/feed/limits.ts";
import { Publisher } from "../../../src/actors/feed/publisher.ts";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const createEvent = (at) => ({ type: "fence", action: "closed", idempotencyKey: "k", at });

const SOURCE = { consumer: "dispatcher", key: "k" };

function createPublisher(ingest, stored = new Map()) {
  const kv = {
    get: (key) => stored.get(key),
    put: (key, value) => stored.set(key, value),
    delete: (key) => stored.delete(key),
  };
  const feed = { ingest: vi.fn(ingest) };
  const publisher = new Publisher(
    { FEED: { getByName: () => feed } },
    { waitUntil() {}, storage: { kv } },
    () => SOURCE,
  );
  const getBatches = () =>
    feed.ingest.mock.calls.map(([batch]) => ({ ...batch, events: JSON.parse(batch.events) }));
  return { publisher, getBatches, stored };
}

test("publishing makes no call synchronously, then sends one batch in order", async () => {
  const { publisher, getBatches } = createPublisher(async () => {});
  for (const at of [1, 2, 3]) publisher.publish(createEvent(at));
  expect(getBatches()).toEqual([]);
  await vi.runAllTimersAsync();
  expect(getBatches()).toMatchObject([
    { events: [createEvent(1), createEvent(2), createEvent(3)], retried: false },
  ]);
});

test("a failed batch is sent again under its id, before any later event", async () => {
  const { publisher, getBatches } = createPublisher(async ({ retried, events }) => {
    if (!retried && events.includes('"at":1')) {
      publisher.publish(createEvent(2));
      throw new Error("reset");
    }
  });
  publisher.publish(createEvent(1));
  await vi.runAllTimersAsync();
  expect(getBatches().map(({ events, retried }) => [events[0].at, retried])).toEqual([
    [1, false],
    [1, true],
    [2, false],
  ]);
  expect(getBatches()[1].id).toBe(getBatches()[0].id);
});

test("a feed that hangs costs bounded memory, and is told how many events were lost", async () => {
  let hung = true;
  const { publisher, getBatches } = createPublisher(() => (hung ? new Promise(() => {}) : Promise.resolve()));
  const published = 3 * FEED_LIMITS.bufferedEvents;
  for (let at = 0; at < published; at++) publisher.publish(createEvent(at));
  await vi.runAllTimersAsync();
  expect(getBatches()[0].events.filter(({ type }) => type !== "gap")).toHaveLength(
    FEED_LIMITS.bufferedEvents,
  );
  hung = false;
  publisher.publish(createEvent(-1));
  await vi.runAllTimersAsync();
  expect(getBatches().at(-1)).toMatchObject({
    events: [{ type: "gap", action: "lost", count: published, ...SOURCE }, createEvent(-1)],
  });
});

test("an overloaded feed is not retried", async () => {
  const { publisher, getBatches } = createPublisher(() =>
    Promise.reject(Object.assign(new Error("busy"), { overloaded: true })),
  );
  publisher.publish(createEvent(1));
  await vi.runAllTimersAsync();
  expect(getBatches()).toHaveLength(1);
});

test("a long command is truncated", async () => {
  const { publisher, getBatches } = createPublisher(async () => {});
  publisher.publish({ type: "command", action: "started", command: "x".repeat(140_000), at: 1 });
  await vi.runAllTimersAsync();
  expect(getBatches()[0].events[0].command).toHaveLength(FEED_LIMITS.commandChars);
});

test("the publisher waits for about the delay that the feed returns, and buffers events meanwhile", async () => {
  const { publisher, getBatches } = createPublisher(async () => 2000);
  for (let at = 0; at < 600; at++) {
    publisher.publish(createEvent(at));
    await vi.advanceTimersByTimeAsync(100);
  }
  await vi.runAllTimersAsync();
  expect(getBatches().length).toBeLessThan(62);
  expect(getBatches().flatMap(({ events }) => events)).toHaveLength(600);
});

test.each([
  ["with events unsent", async () => {}, 10, [{ type: "gap", action: "interrupted", ...SOURCE }]],
  ["with a loss unreported", () => Promise.reject(new Error("down")), 60_000, [{ type: "gap" }]],
  ["with all sent", async () => {}, 60_000, []],
])(
  "an actor that ended %s publishes the matching gap event, if any, when it next starts",
  async (_name, ingest, ms, expected) => {
    const first = createPublisher(ingest);
    first.publisher.publish(createEvent(1));
    await vi.advanceTimersByTimeAsync(ms);
    vi.clearAllTimers();
    const second = createPublisher(async () => {}, first.stored);
    await vi.runAllTimersAsync();
    expect(second.getBatches().flatMap(({ events }) => events)).toMatchObject(expected);
    expect(second.stored.size).toBe(0);
  },
);
