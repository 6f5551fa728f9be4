import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { PortRelay } from "../call-server.ts";
import { filterHeaders, relayRequest, relayUpgrade } from "../network/relay.ts";
import type { CallReply, CallRequest } from "../protocol.ts";
import { connectToPort, ServerConnection } from "./server-connection.ts";

const POLL_MS = 20;

export async function waitForPort({ port, ms }: CallRequest<"port">): Promise<CallReply<"port">> {
  const deadline = performance.now() + ms;
  for (;;) {
    const socket = connectToPort(port);
    const listening = await once(socket, "connect").then(
      () => true,
      () => false,
    );
    socket.destroy();
    if (listening || performance.now() >= deadline) return { listening };
    await sleep(POLL_MS);
  }
}

export const portRelay: PortRelay = {
  relayRequest: (port, request, response) =>
    relayRequest(request, response, {
      createConnection: () => new ServerConnection(port),
      path: request.url,
      headers: filterHeaders(request).flat(),
    }),
  relayUpgrade: (port, request, socket, head) =>
    relayUpgrade(
      socket,
      new ServerConnection(port),
      `${request.method} ${request.url} HTTP/1.1`,
      filterHeaders(request),
      head,
    ),
};
