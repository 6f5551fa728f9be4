import { Buffer } from "node:buffer";
import { EGRESS_LIMITS } from "../limits.ts";

export type ByteStream = ReadableStream<Uint8Array>;

/** Transforms a body chunk by chunk. `push` may buffer bytes, and `end` returns the last of them. */
export type ChunkTransformer = { push(bytes: Uint8Array): Uint8Array; end(): Uint8Array };

type PipeOptions = {
  transformer?: ChunkTransformer;
  length?: number;
  onReadError?: (error: unknown) => void;
};

/**
 * Pipes `source` through JavaScript, and counts its bytes. One reused buffer and the runtime's native pipe create no garbage.
 * If `length` is given, the result declares that length. If `onReadError` is given and `source` fails, the result never ends.
 */
export function pipeCounted(
  source: ByteStream,
  count: (bytes: number) => void,
  { transformer, length, onReadError }: PipeOptions = {},
): ByteStream {
  const { readable, writable } =
    length === undefined ? new IdentityTransformStream() : new FixedLengthStream(length);
  const reader = source.getReader({ mode: "byob" });
  const writer = writable.getWriter();
  const write = (bytes: Uint8Array): Promise<void> | undefined =>
    bytes.length > 0 ? writer.write(bytes) : undefined;
  const copy = async (): Promise<void> => {
    let buffer = new ArrayBuffer(EGRESS_LIMITS.minChunkBytes);
    for (;;) {
      const reading = reader.read(new Uint8Array(buffer));
      const result = await (onReadError ? reading.catch(onReadError) : reading);
      if (!result) return;
      const { done, value } = result;
      if (done) {
        if (transformer) await write(transformer.end());
        return writer.close();
      }
      count(value.length);
      await write(transformer?.push(value) ?? value);
      const grow = value.length === value.buffer.byteLength && value.length < EGRESS_LIMITS.maxChunkBytes;
      buffer = grow ? new ArrayBuffer(2 * value.length) : value.buffer;
    }
  };
  void copy().catch((error: unknown) => Promise.allSettled([writer.abort(error), reader.cancel(error)]));
  return readable;
}

/**
 * Returns the `body` and `signal` for a request of unstated length. The runtime ends such a request cleanly when its body
 * fails, so the server would accept a partial upload. That failure aborts the request instead.
 */
export function guardChunkedUpload(
  body: ByteStream,
  signal: AbortSignal,
  count: (bytes: number) => void = () => undefined,
): { body: ByteStream; signal: AbortSignal } {
  const failure = new AbortController();
  return {
    body: pipeCounted(body, count, { onReadError: (error) => failure.abort(error) }),
    signal: AbortSignal.any([signal, failure.signal]),
  };
}

/** Returns a body of up to `maxBytes` as bytes, and a longer one as a stream of all its bytes. */
export async function readUpTo(source: ByteStream, maxBytes: number): Promise<Uint8Array | ByteStream> {
  const reader = source.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    chunks.push(next.value);
    size += next.value.length;
    if (size <= maxBytes) continue;
    return new ReadableStream({
      async pull(controller): Promise<void> {
        const chunk = chunks.shift() ?? (await reader.read()).value;
        if (chunk) controller.enqueue(chunk);
        else controller.close();
      },
      cancel: (reason) => reader.cancel(reason),
    });
  }
  return Buffer.concat(chunks);
}

export function getContentLength(headers: Headers): number | undefined {
  const length = headers.get("content-length");
  return length === null ? undefined : Number(length);
}
