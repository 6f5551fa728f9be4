import ReconnectingWebSocket from "partysocket/ws";
import type { FeedMessage } from "../../contract/feed.ts";
import type { AdminClient, Query } from "./admin-client.ts";

const PING_INTERVAL_MS = 10_000;
const RECONNECT = { minReconnectionDelay: 500, maxReconnectionDelay: 5000, connectionTimeout: 10_000 };

export type FeedListener = {
  /** A `resync` is followed by a new `snapshot`. */
  onMessage(message: Exclude<FeedMessage, { type: "probe" | "pong" }>): void;
  onConnection(open: boolean): void;
};

/**
 * Keeps a feed socket open, resuming after the last received event on reconnection. Returns a function that closes
 * it.
 */
export function followFeed(
  client: AdminClient,
  filter: Query,
  listener: FeedListener,
  WebSocket?: unknown,
): () => void {
  let after: number | undefined;
  let receivedSincePing = true;
  const getSocketUrl = (): string => client.createSocketUrl("feed", { ...filter, after });
  const socket = new ReconnectingWebSocket(getSocketUrl, null, { ...RECONNECT, WebSocket });

  socket.onopen = (): void => {
    receivedSincePing = true;
    listener.onConnection(true);
  };
  socket.onclose = (): void => listener.onConnection(false);
  socket.onmessage = ({ data }): void => {
    const message: FeedMessage = JSON.parse(String(data));
    receivedSincePing = true;
    if (message.type === "probe") socket.send("ack");
    else if (message.type !== "pong") {
      after = message.type === "resync" ? undefined : message.seq;
      listener.onMessage(message);
    }
  };

  // A half-open connection, as when a laptop sleeps, raises no event.
  const heartbeat = setInterval(() => {
    if (socket.readyState !== socket.OPEN) return;
    if (receivedSincePing) socket.send("ping");
    else socket.reconnect();
    receivedSincePing = false;
  }, PING_INTERVAL_MS);

  return () => {
    clearInterval(heartbeat);
    socket.onclose = null;
    socket.close();
  };
}
