import type { Socket } from "node:net";
import { LIMITS } from "../../src/contract/limits.ts";
import { createErrnoError } from "../call-server.ts";
import type { CallReply, CallRequest } from "../protocol.ts";

/** The stdin of an interactive job. */
export class JobInput {
  readonly #pipe: Socket;
  #offset = 0;

  constructor(pipe: Socket) {
    this.#pipe = pipe;
  }

  /** Skips the bytes before the current offset, which were already written. */
  write({ dataBase64, offset = this.#offset, end }: CallRequest<"stdin">): CallReply<"stdin"> {
    if (offset > this.#offset)
      throw createErrnoError(
        "ESPIPE",
        `options.offset ${offset} is past the ${this.#offset} bytes written so far`,
      );
    const data = Buffer.from(dataBase64, "base64").subarray(this.#offset - offset);
    if (data.length > 0 && this.#pipe.writableEnded)
      throw createErrnoError(
        "EPIPE",
        `cannot write ${data.length} bytes: stdin was closed at offset ${this.#offset}`,
      );
    if (this.#pipe.writableLength + data.length > LIMITS.stdinBytes)
      throw createErrnoError(
        "ENOBUFS",
        `cannot write ${data.length} bytes: stdin has ${this.#pipe.writableLength} unread bytes, and buffers at most ${LIMITS.stdinBytes}`,
      );
    if (data.length > 0) this.#pipe.write(data);
    this.#offset += data.length;
    if (end) closeWhenWritten(this.#pipe);
    return { nextOffset: this.#offset };
  }
}

/** A pipe has no half-close, so its reader sees EOF only when the pipe is closed. */
export function closeWhenWritten(pipe: Socket): void {
  if (!pipe.writableEnded) pipe.end(() => pipe.destroy());
}
