import { randomInt } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";

export const LOOPBACK = "127.0.0.1";
/** Below Linux's ephemeral range, so that no other socket is assigned the port between the probe and its use. */
const NON_EPHEMERAL_PORTS = [16_384, 32_768] as const;

/** Listens on loopback and returns the port; 0 picks a free one. */
export async function listenOnLoopback(server: Server, port = 0): Promise<number> {
  await once(server.listen(port, LOOPBACK), "listening");
  return (server.address() as AddressInfo).port;
}

/** Returns a port for another process to listen on: `requestedPort`, or any free port if that is 0 or absent. */
export async function findFreePort(requestedPort?: number): Promise<number> {
  const probe = createServer();
  try {
    const port = await listenOnLoopback(probe, requestedPort || randomInt(...NON_EPHEMERAL_PORTS));
    await once(probe.close(), "close");
    return port;
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (!requestedPort && code === "EADDRINUSE") return findFreePort();
    throw new Error(`Cannot listen on port ${requestedPort} (${code}). Choose another port.`, { cause });
  }
}

/** Wraps `serve` so that a failure closes only its own connection. */
export function createConnectionListener<S extends Socket>(
  serve: (socket: S) => Promise<void>,
): (socket: S) => void {
  return (socket) => {
    socket.allowHalfOpen = true;
    socket.setNoDelay().on("error", () => socket.destroy());
    serve(socket).catch(() => socket.destroy());
  };
}

/**
 * Pipes two sockets to each other. Each direction ends independently, and an error on one socket destroys the other.
 */
export function spliceSockets(first: Socket, second: Socket): void {
  for (const [from, to] of [
    [first, second],
    [second, first],
  ] as const) {
    const closeOther = (): void => (from.readableEnded ? to.destroySoon() : void to.destroy());
    from.allowHalfOpen = true;
    from.on("error", () => from.destroy()).on("close", closeOther);
    if (from.destroyed) closeOther();
    from.pipe(to);
  }
}
