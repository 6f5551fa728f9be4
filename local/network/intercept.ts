import type { Socket } from "node:net";
import { createServer as createTlsServer, type TLSSocket } from "node:tls";
import type { Authority } from "../../containers/network/authority.ts";
import { connectDirect } from "./direct-read.ts";
import { readHead } from "./http-head.ts";
import type { SandboxNetwork } from "./namespace.ts";
import { createConnectionListener, spliceSockets } from "./sockets.ts";

/** Cloudflare's limit on an upload through a handler, plus a margin for headers and chunk framing. */
const MAX_UPLOAD_BYTES = 101 * 1024 * 1024;
const MAX_CONNECTIONS = 1024;
/** workerd routes by host name, but also requires an address. This one is reserved for documentation. */
const PLACEHOLDER_ADDRESS = "192.0.2.1";
const HOST_NAME = /^[\w.-]{1,253}$/;

/** Forwards a sandbox's HTTP and HTTPS connections to workerd, as plain text. */
export function interceptConnections(
  network: SandboxNetwork,
  authority: Authority,
  getWorkerdPort: () => number,
): void {
  const tls = createTlsServer({
    ALPNProtocols: ["http/1.1"],
    SNICallback: (host, done) => {
      authority.getSecureContext(host).then((context) => done(null, context), done);
    },
  });
  tls.on(
    "secureConnection",
    createConnectionListener((client: TLSSocket) =>
      openTunnel(client, getWorkerdPort(), { port: 443, header: "X-Tls-Sni", host: client.servername || "" }),
    ),
  );
  network.https.on("connection", (client) => tls.emit("connection", client));
  network.http.on(
    "connection",
    createConnectionListener(async (client) => {
      const head = await readHead(client);
      client.unshift(head.raw);
      const host = head.headers.get("host")?.replace(/:\d+$/, "") ?? "";
      await openTunnel(client, getWorkerdPort(), { port: 80, header: "X-Hostname", host });
    }),
  );
  network.http.maxConnections = MAX_CONNECTIONS;
  network.https.maxConnections = MAX_CONNECTIONS;
}

async function openTunnel(
  client: Socket,
  workerdPort: number,
  { port, header, host }: { port: number; header: string; host: string },
): Promise<void> {
  if (!HOST_NAME.test(host)) throw new Error(`invalid host "${host.slice(0, 253)}"`);
  const { socket: workerd, redirectTo } = connectDirect(workerdPort);
  workerd.on("error", () => workerd.destroy());
  const target = `${PLACEHOLDER_ADDRESS}:${port}`;
  workerd.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n${header}: ${host}\r\n\r\n`);
  if ((await readHead(workerd)).startLine[1] !== "200") {
    workerd.destroy();
    throw new Error(`no handler intercepts host "${host}"`);
  }
  redirectTo(client);
  spliceSockets(client, workerd);
  limitUploads(client, workerd);
}

/** An upload is all the data that the client sends between two responses. */
function limitUploads(client: Socket, workerd: Socket): void {
  let sentBytes = 0;
  let receivedBytes = 0;
  client.on("data", (chunk: Buffer) => {
    if (workerd.bytesRead > receivedBytes) sentBytes = 0;
    receivedBytes = workerd.bytesRead;
    sentBytes += chunk.length;
    if (sentBytes > MAX_UPLOAD_BYTES) client.destroy();
  });
}
