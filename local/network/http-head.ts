import type { Duplex, Readable } from "node:stream";

const MAX_HEAD_BYTES = 64 * 1024;
const HEAD_END = "\r\n\r\n";

/** The start line and headers of an HTTP/1.1 request or response. */
export interface HttpHead {
  startLine: string[];
  /** Keyed by lower-case name. */
  headers: Map<string, string>;
  raw: Buffer;
}

/** Reads a message's head, and leaves `socket` paused at the first byte after it. */
export async function readHead(socket: Readable): Promise<HttpHead> {
  const raw = await readPrefix(socket, (bytes) => {
    const end = bytes.indexOf(HEAD_END);
    if (end >= 0) return end + HEAD_END.length;
    if (bytes.length > MAX_HEAD_BYTES) socket.destroy();
    return undefined;
  });
  const [startLine = "", ...lines] = raw.toString("latin1").trimEnd().split("\r\n");
  const headers = new Map<string, string>();
  for (const line of lines) {
    const colon = line.indexOf(":");
    headers.set(line.slice(0, colon).toLowerCase(), line.slice(colon + 1).trim());
  }
  return { startLine: startLine.split(" "), headers, raw };
}

export async function readBody(socket: Readable, head: HttpHead): Promise<Buffer> {
  const length = Number(head.headers.get("content-length") ?? 0);
  if (length === 0) return Buffer.alloc(0);
  return readPrefix(socket, (bytes) => (bytes.length >= length ? length : undefined));
}

/** Sends a response and closes `socket`. A `body` that is not a string is sent as JSON. */
export function sendResponse(socket: Duplex, status: number, body: unknown = ""): void {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  const headers = `Content-Length: ${Buffer.byteLength(text)}\r\nConnection: close`;
  socket.resume().end(`HTTP/1.1 ${status} -\r\n${headers}${HEAD_END}${text}`);
}

function readPrefix(
  socket: Readable,
  getPrefixLength: (bytes: Buffer) => number | undefined,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let bytes: Buffer = Buffer.alloc(0);
    const onEnd = (): void =>
      reject(new Error(`the connection closed after ${bytes.length} bytes of an incomplete message`));
    const onData = (chunk: Buffer): void => {
      bytes = Buffer.concat([bytes, chunk]);
      const length = getPrefixLength(bytes);
      if (length === undefined) return;
      socket.pause().off("data", onData).off("end", onEnd).off("close", onEnd);
      if (length < bytes.length) socket.unshift(bytes.subarray(length));
      resolve(bytes.subarray(0, length));
    };
    socket.on("data", onData).on("end", onEnd).on("close", onEnd).resume();
  });
}
