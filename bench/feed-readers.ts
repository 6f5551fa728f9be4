// A thread that reads the feed on many sockets. The main thread carries the sandboxes' traffic, so
// reading there would add to the commands' times.
import { once } from "node:events";
import { parentPort, workerData } from "node:worker_threads";
import { WebSocket } from "ws";
import type { FeedMessage } from "../src/contract/feed.ts";
import { createArray } from "./measure.ts";

export type ReadersOptions = {
  url: string;
  token: string;
  sockets: number;
  compressed: boolean;
  /** The thread posts once when the sockets are open, and again when this many commands have finished. */
  commands: number;
};

const PROBE = Buffer.from(JSON.stringify({ type: "probe" } satisfies FeedMessage));
const { url, token, sockets, compressed, commands }: ReadersOptions = workerData;

/** Resolves once the snapshot has come. */
async function subscribeToFeed(): Promise<WebSocket> {
  const headers = { authorization: `Bearer ${token}` };
  const socket = new WebSocket(`${url}/admin/feed`, { headers, perMessageDeflate: compressed });
  await once(socket, "message");
  socket.on("message", (data: Buffer) => data.equals(PROBE) && socket.send("ack"));
  return socket.on("close", (code) => {
    throw new Error(`the feed closed a socket with code ${code}`);
  });
}

const openSockets = await Promise.all(createArray(sockets, subscribeToFeed));
const startedAt = Date.now();
const delays: number[] = [];
let finished = 0;

// One reader parses what it gets, and records each event's age.
openSockets.at(-1)?.on("message", (data) => {
  const message: FeedMessage = JSON.parse(String(data));
  if (message.type !== "events") return;
  const events = message.events.filter(({ at }) => at >= startedAt);
  delays.push(...events.map(({ at }) => Date.now() - at));
  finished += events.filter((event) => event.type === "command" && event.action === "finished").length;
  if (finished >= commands) parentPort?.postMessage(delays);
});
parentPort?.postMessage("open");
