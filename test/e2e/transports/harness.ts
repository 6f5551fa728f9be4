import { once } from "node:events";
import { get } from "node:http";
import { createServer, connect as dial } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { connect } from "../../../src/client/index.ts";
import { useWorld } from "../../support/world.ts";

export const SERVER_COMMAND = `node -e 'http.createServer((_, response) => response.end("served")).listen(3000)'`;

/** A world whose consumer `agent` has a recipe of its own, and one slot. */
export function useTransports(options = {}) {
  const world = useWorld({ main: "test/e2e/transports/transports.worker.ts", ...options });
  return Object.assign(world, {
    connect: (consumer = "dispatcher", overrides = {}) =>
      connect({ url: world.stack.url, token: world.stack.apiToken(consumer), consumer, ...overrides }),
    request: (method, path, { as = "dispatcher", json = undefined, headers = {}, ...init } = {}) =>
      fetch(world.stack.url + path, {
        method,
        body: json && JSON.stringify(json),
        headers: { authorization: `Bearer ${world.stack.apiToken(as)}`, ...headers },
        ...init,
      }),
    /** A preview's name is sent as the Host, since not every resolver knows `*.localhost`. */
    async fetchPreview(url) {
      const [response] = await once(
        get(world.stack.url, { headers: { host: new URL(url).host } }),
        "response",
      );
      return [response.statusCode, await text(response)];
    },
    async openSocket(path) {
      const headers = { authorization: `Bearer ${world.stack.apiToken("dispatcher")}` };
      const socket = new WebSocket(world.stack.url + path, { headers });
      const received = { output: "", frames: [], closed: once(socket, "close") };
      socket.on("message", (data, isBinary) => {
        if (isBinary) received.output += data;
        else received.frames.push(JSON.parse(data));
      });
      await once(socket, "open");
      return Object.assign(received, {
        sendInput: (text) => socket.send(Buffer.from(text)),
        sendControlFrame: (frame) => socket.send(JSON.stringify(frame)),
        close: () => socket.close(),
      });
    },
  });
}

/** A TCP relay to a stack. `dropConnections` destroys the open ones, and `dropNextResponse` the next to get a response. */
export async function startRelay(url) {
  const sockets = new Set();
  let shouldDropResponse = false;
  const server = createServer((client) => {
    const upstream = dial(Number(new URL(url).port), "127.0.0.1");
    upstream.on("data", () => {
      if (shouldDropResponse) dropConnections();
      shouldDropResponse = false;
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from.on("error", () => to.destroy()).pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const dropConnections = () => {
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(() => dropConnections(server.close()));
  const dropNextResponse = () => {
    shouldDropResponse = true;
  };
  return { url: `http://127.0.0.1:${server.address().port}`, dropConnections, dropNextResponse };
}
