import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect } from "node:http2";
import { connect as connectTcp, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { relayStream, serveHttp2 } from "../../../containers/network/http2.ts";
import { LOOPBACK, listenOnLoopback } from "../../../local/network/sockets.ts";

test.each([
  ["resets its stream", ({ request }) => request.destroy()],
  ["closes its connection", ({ socket }) => socket.destroy()],
])("an upload is aborted, and not ended, when its client %s", async (_name, abort) => {
  const gateway = createHttpServer((_request, response) => response.flushHeaders());
  const port = await listenOnLoopback(gateway);
  const relay = createServer((socket) =>
    serveHttp2(socket, (stream, { method, rawHeaders }) =>
      relayStream(stream, { host: LOOPBACK, port, method, headers: ["host", "a.test", ...rawHeaders] }),
    ),
  );
  const socket = connectTcp(await listenOnLoopback(relay), LOOPBACK);
  const session = connect("http://a.test", { createConnection: () => socket });
  onTestFinished(() => {
    session.destroy();
    relay.close();
    gateway.close();
  });
  const request = session.request({ ":method": "POST" }).on("error", () => undefined);
  request.write("unfinished");
  const [[forwarded]] = await Promise.all([once(gateway, "request"), once(request, "response")]);
  abort({ request, socket });
  await expect(text(forwarded)).rejects.toThrow("aborted");
});
