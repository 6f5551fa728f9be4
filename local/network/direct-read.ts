import { connect, type Socket } from "node:net";
import { LOOPBACK } from "./sockets.ts";

const READ_BYTES = 128 * 1024;

export interface DirectSocket {
  socket: Socket;
  /** Writes all further data to `sink` instead of emitting `data` events. The `end` event is still emitted. */
  redirectTo(sink: Socket): void;
}

/**
 * Connects to a loopback port with reused read buffers. Garbage-collecting new buffers is most of a download's cost.
 */
export function connectDirect(port: number): DirectSocket {
  const freeBuffers: Uint8Array[] = [];
  let redirectTarget: Socket | undefined;
  const socket = connect({
    port,
    host: LOOPBACK,
    noDelay: true,
    onread: {
      buffer: () => freeBuffers.pop() ?? Buffer.allocUnsafeSlow(READ_BYTES),
      callback(length: number, buffer: Uint8Array): boolean {
        const bytes = buffer.subarray(0, length);
        if (redirectTarget) return redirectTarget.write(bytes, () => freeBuffers.push(buffer));
        socket.push(bytes);
        return true;
      },
    },
  });
  return {
    socket,
    redirectTo(sink: Socket): void {
      redirectTarget = sink.on("drain", () => socket.resume());
    },
  };
}
