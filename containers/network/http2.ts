import { request as httpRequest, type IncomingMessage, type RequestOptions } from "node:http";
import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import { pipeline } from "node:stream";
import type { TLSSocket } from "node:tls";
import { filterHeaders, MAX_RESPONSE_HEADER_BYTES } from "./relay.ts";

const SESSION_OPTIONS = {
  settings: { maxConcurrentStreams: 128 },
  // Each cookie can be a field of its own.
  maxHeaderListPairs: 2000,
  maxSendHeaderBlockLength: MAX_RESPONSE_HEADER_BYTES,
  strictSingleValueFields: false,
};
/** HTTP/2 forbids these. */
const CONNECTION_HEADERS = [
  "connection",
  "http2-settings",
  "keep-alive",
  "proxy-connection",
  "te",
  "transfer-encoding",
  "upgrade",
];

/** A request as HTTP/1.1 has it. `host` is from the Host header or `:authority`. */
export type RequestHead = { method?: string; url?: string; host?: string; rawHeaders: string[] };

function createRequestHead(stream: ServerHttp2Stream, fields: IncomingHttpHeaders): RequestHead {
  // Node has joined the cookies.
  const headers = Object.entries(fields).flatMap(([name, values = []]) =>
    name.startsWith(":") ? [] : [values].flat().flatMap((value) => [name, value]),
  );
  // Node would send the body of a GET or DELETE with no framing.
  if (!stream.endAfterHeaders && !fields["content-length"]) headers.push("transfer-encoding", "chunked");
  return {
    method: fields[":method"],
    url: fields[":path"],
    host: fields[":authority"] ?? fields.host,
    rawHeaders: headers,
  };
}

/** Serves a socket whose TLS handshake has selected `h2`. */
export function serveHttp2(
  socket: TLSSocket,
  onRequest: (stream: ServerHttp2Stream, head: RequestHead) => void,
): void {
  // Only `tls.Server` clears this flag, and a session waits while it is set.
  Object.assign(socket, { secureConnecting: false });
  const session = process.getBuiltinModule("node:http2").performServerHandshake(socket, SESSION_OPTIONS);
  session.on("error", () => session.destroy());
  session.on("stream", (stream, fields) => {
    stream.on("error", () => stream.destroy());
    if (fields.expect?.toLowerCase() === "100-continue" && !stream.closed)
      stream.additionalHeaders({ ":status": 100 });
    onRequest(stream, createRequestHead(stream, fields));
  });
}

/** Sends an empty response, and discards the request's body. */
export function sendStatus(stream: ServerHttp2Stream, status: number): void {
  if (!stream.closed) stream.resume().respond({ ":status": status }, { endStream: true });
}

function relayResponse(response: IncomingMessage, stream: ServerHttp2Stream): void {
  const headers = filterHeaders(response, ...CONNECTION_HEADERS).flat();
  stream.respond([":status", `${response.statusCode}`, ...headers]);
  // A response to HEAD, or with status 204, 205 or 304, has ended with its headers.
  if (stream.writableEnded) response.resume();
  else pipeline(response, stream, () => undefined);
}

/** Forwards `stream` as an HTTP/1.1 request and relays the response. If either is aborted, so is the other. */
export function relayStream(stream: ServerHttp2Stream, options: RequestOptions): void {
  const upstream = httpRequest({ maxHeaderSize: MAX_RESPONSE_HEADER_BYTES, ...options });
  upstream.on("response", (response) => {
    try {
      relayResponse(response, stream);
    } catch (error) {
      stream.destroy(error as Error);
    }
  });
  upstream.on("error", (error) => (stream.headersSent ? stream.destroy(error) : sendStatus(stream, 502)));
  upstream.on("close", () => stream.unpipe(upstream).resume());
  stream.on("close", () => upstream.destroy());
  // A stream that is reset also emits `end`, and its partial body must not be forwarded as complete.
  stream.on("end", () => (stream.closed ? upstream.destroy() : upstream.end()));
  stream.pipe(upstream, { end: false });
}
