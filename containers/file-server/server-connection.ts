import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { Duplex } from "node:stream";

const LOOPBACK = [
  { address: "127.0.0.1", family: 4 },
  { address: "::1", family: 6 },
];
const HANDSHAKE_TIMEOUT_MS = 5000;
/** More than the kernel buffers for a server that has not read yet. */
const MAX_REPLAY_BYTES = 8 * 1024 * 1024;
const TLS_ALERT_RECORD = 0x15;
/** The response of Go, nginx, Apache and Tomcat to plain HTTP on a TLS port. */
const TLS_REQUIRED_RESPONSE = /^HTTP\/1\.[01] 400 .*(HTTPS (server|port)|SSL-enabled|requires TLS)/s;

/** The ports whose last connection used TLS. */
const tlsPorts = new Set<number>();

/** Dev servers bind to either loopback address, and the platform can connect to neither. */
export function connectToPort(port: number): Socket {
  return connect({
    host: "localhost",
    port,
    noDelay: true,
    lookup: (_host, _options, callback) => callback(null, LOOPBACK),
  });
}

/** Returns undefined if the handshake fails. Any certificate is accepted, since the peer is on loopback. */
async function connectWithTls(port: number): Promise<Socket | undefined> {
  // Loading this at startup would slow every boot. It is part of the executable, so no job can replace it.
  const socket = process.getBuiltinModule("node:tls").connect({
    socket: connectToPort(port),
    servername: "localhost",
    ALPNProtocols: ["http/1.1"],
    rejectUnauthorized: false,
  });
  try {
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS) });
    tlsPorts.add(port);
    return socket;
  } catch {
    tlsPorts.delete(port);
    socket.destroy();
    return undefined;
  }
}

/** Frameworks compare the scheme in a same-origin request's `Origin` and `Referer` with their own. */
function rewriteSchemeToHttps(firstChunk: Buffer): Buffer {
  const [head = "", ...body] = firstChunk.toString("latin1").split("\r\n\r\n");
  if (!/^x-forwarded-host: localhost(:\d+)?$/im.test(head)) return firstChunk;
  const rewritten = head.replace(/^(origin|referer|x-forwarded-proto): http\b/gim, "$1: https");
  return Buffer.from([rewritten, ...body].join("\r\n\r\n"), "latin1");
}

/**
 * A connection for one request to a server on `port`. If the server rejects plain HTTP and accepts a TLS handshake,
 * the request is sent again over TLS. A server that responds in plain HTTP sees no other connection.
 */
export class ServerConnection extends Duplex {
  readonly #port: number;
  #socket: Socket | undefined;
  #isTls = false;
  #writtenBytes = 0;
  /** The bytes written so far, while they may have to be sent again. */
  #replayChunks: Buffer[] | undefined = [];

  constructor(port: number) {
    super({ allowHalfOpen: false });
    this.#port = port;
  }

  override _construct(callback: (error?: Error) => void): void {
    this.#open().then(() => {
      callback();
      this.emit("connect");
    }, callback);
  }

  override _read(): void {
    this.#socket?.resume();
  }

  override _write(chunk: Buffer, _encoding: string, callback: () => void): void {
    this.#replayChunks?.push(chunk);
    // The socket's `error` listener handles a failure.
    this.#send(chunk, () => callback());
    if (this.#writtenBytes > MAX_REPLAY_BYTES) this.#replayChunks = undefined;
  }

  override _final(callback: () => void): void {
    this.#socket?.end();
    callback();
  }

  override _destroy(error: Error | null, callback: (error: Error | null) => void): void {
    this.#socket?.destroy();
    callback(error);
  }

  async #open(): Promise<void> {
    const tlsSocket = tlsPorts.has(this.#port) && (await connectWithTls(this.#port));
    const socket = tlsSocket || connectToPort(this.#port);
    if (!tlsSocket) await once(socket, "connect");
    this.#attach(socket, Boolean(tlsSocket));
  }

  #send(chunk: Buffer, callback?: () => void): void {
    const isFirst = this.#writtenBytes === 0;
    this.#writtenBytes += chunk.length;
    this.#socket?.write(this.#isTls && isFirst ? rewriteSchemeToHttps(chunk) : chunk, callback);
  }

  #attach(socket: Socket, isTls: boolean): void {
    this.#socket = socket;
    this.#isTls = isTls;
    if (isTls) this.#replayChunks = undefined;
    const onClose = (error?: Error): void => {
      if (socket !== this.#socket) return;
      if (this.#replayChunks) void this.#retryWithTls(this.#replayChunks);
      else if (error) this.destroy(error);
      else this.push(null);
    };
    socket.on("error", onClose).on("end", onClose);
    socket.on("data", (chunk: Buffer) => {
      if (
        this.#replayChunks &&
        (chunk[0] === TLS_ALERT_RECORD || TLS_REQUIRED_RESPONSE.test(chunk.toString("latin1", 0, 1024)))
      )
        return void this.#retryWithTls(this.#replayChunks, chunk);
      this.#replayChunks = undefined;
      if (!this.push(chunk)) socket.pause();
    });
  }

  /** If the handshake fails, the reader gets `plainResponse` and then EOF. */
  async #retryWithTls(chunks: Buffer[], plainResponse?: Buffer): Promise<void> {
    this.cork();
    this.#socket?.destroy();
    this.#socket = undefined;
    const socket = await connectWithTls(this.#port);
    if (this.destroyed) socket?.destroy();
    else if (socket) {
      this.#attach(socket, true);
      this.#writtenBytes = 0;
      for (const chunk of chunks) this.#send(chunk);
      this.uncork();
    } else {
      if (plainResponse) this.push(plainResponse);
      this.push(null);
    }
  }
}
