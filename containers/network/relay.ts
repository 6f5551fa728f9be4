import {
  request as httpRequest,
  type IncomingMessage,
  type RequestOptions,
  type ServerResponse,
} from "node:http";
import { type Duplex, pipeline } from "node:stream";
import { HEADER_PREFIX, UNREACHABLE_HEADER } from "../protocol.ts";

export const MAX_RESPONSE_HEADER_BYTES: number = 128 * 1024;

/** Returns a message's headers, except `excludedNames` and those that start with `HEADER_PREFIX`. */
export function filterHeaders(
  { rawHeaders }: Pick<IncomingMessage, "rawHeaders">,
  ...excludedNames: string[]
): string[][] {
  return rawHeaders.flatMap((name, index) => {
    const lowerName = name.toLowerCase();
    return index % 2 === 1 || lowerName.startsWith(HEADER_PREFIX) || excludedNames.includes(lowerName)
      ? []
      : [rawHeaders.slice(index, index + 2)];
  });
}

/** Forwards `request` and relays the response. If either connection is aborted, so is the other. */
export function relayRequest(
  request: IncomingMessage,
  response: ServerResponse,
  options: RequestOptions,
): void {
  const upstream = httpRequest({
    method: request.method,
    maxHeaderSize: MAX_RESPONSE_HEADER_BYTES,
    ...options,
  });
  upstream.on("response", (upstreamResponse) => {
    response.writeHead(
      upstreamResponse.statusCode ?? 502,
      filterHeaders(upstreamResponse, "connection", "keep-alive", "transfer-encoding").flat(),
    );
    if (!upstreamResponse.headers["content-length"]) response.flushHeaders();
    pipeline(upstreamResponse, response, () => undefined);
  });
  upstream.on("error", () => {
    if (response.headersSent) response.destroy();
    else response.writeHead(502, { [UNREACHABLE_HEADER]: "1", connection: "close" }).end();
  });
  response.on("close", () => {
    if (!response.writableFinished || !request.complete) upstream.destroy();
  });
  request.pipe(upstream);
}

/** `upstream` is still connecting. `head` holds the bytes that the client sent after its headers. */
export function relayUpgrade(
  client: Duplex,
  upstream: Duplex,
  startLine: string,
  headers: string[][],
  head: Buffer,
): void {
  const sendBadGateway = (): void =>
    void client.end(`HTTP/1.1 502 Bad Gateway\r\n${UNREACHABLE_HEADER}: 1\r\ncontent-length: 0\r\n\r\n`);
  client.on("error", () => upstream.destroy());
  upstream.once("error", sendBadGateway).once("connect", () => {
    const lines = [startLine, ...headers.map((pair) => pair.join(": "))];
    upstream.off("error", sendBadGateway).write(`${lines.join("\r\n")}\r\n\r\n`, "latin1");
    upstream.write(head);
    pipeline(client, upstream, client, () => undefined);
  });
}
