import { once } from "node:events";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WebSocket } from "ws";
import { followFeed } from "../../../src/operator/client/follow-feed.ts";
import { FAULTS_WORKER, startHarness, waitForCondition } from "./harness.ts";

let harness;
beforeAll(async () => {
  harness = await startHarness({ main: FAULTS_WORKER });
});
afterAll(() => harness.stack.stop());

const publishEvents = (events) => harness.callTestRoute("publish", events);

function createExecutionEvents(key) {
  const slot = { type: "admission", busy: 1, queued: 0, cap: 6 };
  return [
    { ...slot, action: "admitted" },
    { type: "boot", action: "started", generation: 1, source: "empty", durationMs: 200 },
    { type: "fence", action: "opened", idempotencyKey: key, granted: [] },
    { type: "command", action: "started", idempotencyKey: key, command: "npm test", logPath: "run.log" },
    { type: "command", action: "finished", idempotencyKey: key, exitCode: 0, durationMs: 10 },
    { type: "fence", action: "closed", idempotencyKey: key },
    { type: "boot", action: "stopped", reason: "released" },
    { ...slot, action: "released" },
  ].map((event, step) => ({ ...event, at: step, pool: "lean", consumer: "dispatcher", key }));
}

/** Follows the feed with the client that the dashboard and the CLI use. */
async function startFeedReader(filter, onEvent) {
  const reader = { types: [], socket: undefined };
  class Socket extends WebSocket {
    constructor(url) {
      super(url, { headers: harness.headers });
      reader.socket = this;
    }
  }
  const onMessage = ({ type, events }) => {
    if (type === "events") events.forEach(onEvent);
    else reader.types.push(type);
  };
  reader.stop = followFeed(harness.admin, filter, { onMessage, onConnection() {} }, Socket);
  await waitForCondition(() => reader.types.length > 0);
  return reader;
}

test("100 sockets each see all the events of 1,000 executions in order, though some drop and resume", async () => {
  const counts = Array(100).fill(0);
  const stepsByKey = new Map();
  const outOfOrder = [];
  const readers = await Promise.all(
    counts.map((_, index) =>
      startFeedReader({}, ({ seq, key, at }) => {
        if (seq !== ++counts[index]) outOfOrder.push({ index, seq });
        if (index === 0) stepsByKey.set(key, `${stepsByKey.get(key) ?? ""}${at}`);
      }),
    ),
  );
  for (let round = 0; round < 20; round++) {
    readers[round].socket.terminate();
    await Promise.all(
      Array.from({ length: 50 }, (_, index) => publishEvents(createExecutionEvents(`${round}-${index}`))),
    );
  }
  await waitForCondition(() => counts.every((count) => count >= 8000));
  for (const reader of readers) reader.stop();

  expect(outOfOrder).toEqual([]);
  expect([...stepsByKey.values()]).toEqual(Array(1000).fill("01234567"));
  expect(readers.map(({ types }) => types)).toEqual(Array(100).fill(["snapshot"]));
});

test("a real execution's events arrive on a socket that is filtered to its key", async () => {
  const seen = [];
  const reader = await startFeedReader({ consumer: "Dispatcher", key: "a/b?&" }, ({ type, action }) =>
    seen.push(`${type} ${action ?? ""}`.trim()),
  );
  await harness.runCommand("other", "true");
  await harness.runCommand("a/b?&", "curl -s https://unlisted.example/");
  await harness.facade.checkpoint("a/b?&", "final");
  await waitForCondition(() => seen.includes("admission released") && seen.includes("boot stopped"));
  reader.stop();
  expect(seen.sort()).toEqual([
    "admission admitted",
    "admission released",
    "boot started",
    "boot stopped",
    "checkpoint saved",
    "command finished",
    "command started",
    "denial",
    "fence closed",
    "fence opened",
  ]);
});

test("a bad filter is refused before the upgrade", async () => {
  const socket = new WebSocket(`${harness.stack.url.replace("http", "ws")}/admin/feed?pool=huge`, {
    headers: harness.headers,
  });
  const [error] = await once(socket, "error");
  expect(error.message).toContain("400");
});
