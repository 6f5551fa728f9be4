import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { createAuthority } from "../../containers/network/authority.ts";
import { readBody, readHead, sendResponse } from "../network/http-head.ts";
import { createConnectionListener, LOOPBACK } from "../network/sockets.ts";
import type { SandboxHost } from "../sandbox/sandbox.ts";
import { Container } from "./container.ts";
import { Exec } from "./exec.ts";
import { Sidecar } from "./sidecar.ts";

const SIDECAR_SUFFIX = "-proxy";
const SIDECAR_PORT = "39001/tcp";

export interface RunningSandbox {
  /** workerd's name for the container, which ends in its Durable Object's id. */
  name: string;
  image: string;
  /** The host pid of the sandbox's init process. Killing it ends the sandbox. */
  pid: number;
}

interface Call {
  /** The method and the path after the name, such as `POST start`. */
  action: string;
  name: string;
  query: URLSearchParams;
  body: Buffer;
  socket: Socket;
}

/** Undefined when the call has taken over its connection. */
type Reply = [status: number, body?: unknown] | undefined;

/** The part of the Docker Engine API that workerd's `ctx.container` calls, served on sandboxes. */
export class Engine {
  readonly #host: SandboxHost;
  readonly #authority = createAuthority();
  readonly #server = createServer(createConnectionListener((socket) => this.#handleConnection(socket)));
  readonly #containers = new Map<string, Container>();
  readonly #sidecars = new Map<string, Sidecar>();
  readonly #execs = new Map<string, { exec: Exec; container: Container }>();

  constructor(host: SandboxHost) {
    this.#host = host;
  }

  async listen(socketPath: string): Promise<void> {
    await once(this.#server.listen(socketPath), "listening");
  }

  listRunningSandboxes(): RunningSandbox[] {
    return [...this.#containers].flatMap(([name, { status, sandbox, spec }]) =>
      status === "running" && sandbox ? [{ name, image: spec.Image, pid: sandbox.pid }] : [],
    );
  }

  async close(): Promise<void> {
    this.#server.close();
    for (const sidecar of this.#sidecars.values()) sidecar.close();
    await Promise.all([...this.#containers.values()].map((container) => container.stop()));
  }

  async #handleConnection(socket: Socket): Promise<void> {
    const head = await readHead(socket);
    const [method, target = ""] = head.startLine;
    const url = new URL(target, "http://engine");
    const [, kind, name = "", verb = ""] = url.pathname.split("/");
    const body = await readBody(socket, head);
    const call = { action: `${method} ${verb}`.trim(), name, query: url.searchParams, body, socket };
    const reply = await this.#routeCall(kind, call).catch((error: Error): Reply => [500, error.message]);
    if (reply) sendResponse(socket, ...reply);
  }

  async #routeCall(kind: string | undefined, call: Call): Promise<Reply> {
    if (kind === "networks")
      return [200, { IPAM: { Config: [{ Subnet: "127.0.0.0/8", Gateway: LOOPBACK }] } }];
    if (kind === "exec") return this.#handleExecCall(call);
    if (kind !== "containers") return [404];
    if (call.name === "json") return [200, []];
    if (call.name === "create") return this.#createContainer(call.query.get("name") ?? "", call.body);
    return call.name.endsWith(SIDECAR_SUFFIX)
      ? this.#handleSidecarCall(call)
      : this.#handleContainerCall(call);
  }

  #createContainer(name: string, body: Buffer): Reply {
    if (name.endsWith(SIDECAR_SUFFIX)) {
      if (this.#sidecars.has(name)) return [409];
      this.#sidecars.set(name, new Sidecar(this.#authority));
    } else {
      // workerd would delete an exited container and wait before it retried; replacing it is the same.
      const previous = this.#containers.get(name);
      if (previous && previous.status !== "exited") return [409];
      this.#deleteContainer(name);
      this.#containers.set(name, new Container(JSON.parse(String(body))));
    }
    return [201, { Id: name }];
  }

  async #handleSidecarCall({ action, name }: Call): Promise<Reply> {
    const sidecar = this.#sidecars.get(name);
    if (!sidecar) return [404];
    const Ports = { [SIDECAR_PORT]: [{ HostPort: String(await sidecar.port) }] };
    if (action === "GET json") return [200, { State: { Status: "running" }, NetworkSettings: { Ports } }];
    if (action === "DELETE") {
      sidecar.close();
      this.#sidecars.delete(name);
    }
    return [204];
  }

  async #handleContainerCall({ action, name, query, body }: Call): Promise<Reply> {
    const container = this.#containers.get(name);
    const sidecar = this.#sidecars.get(name + SIDECAR_SUFFIX);
    if (!container) return [404];
    const running = container.status === "running" ? container.sandbox : undefined;
    switch (action) {
      case "GET json":
        return [200, { State: { Status: container.status }, Config: { Image: container.spec.Image } }];
      case "POST start":
        if (!sidecar) return [409, `container ${name} has no network sidecar`];
        await container.start(this.#host, sidecar);
        return [204];
      case "POST wait":
        return [200, { StatusCode: await container.wait() }];
      case "POST kill":
        running?.signal(query.get("signal") as NodeJS.Signals);
        return [running ? 204 : 409];
      case "POST stop":
        await container.stop();
        return [204];
      case "DELETE":
        await container.stop();
        if (this.#containers.get(name) === container) this.#deleteContainer(name);
        return [204];
      case "PUT archive":
        await container.unpack(query.get("path") ?? "/", body);
        return [200];
      case "POST exec": {
        if (!running) return [409, `container ${name} is not running`];
        const { Cmd: argv, Env: env, WorkingDir: cwd, Tty } = JSON.parse(String(body));
        if (Tty) return [501, "the local stack does not support exec with Tty: true"];
        const Id = randomUUID();
        this.#execs.set(Id, { exec: new Exec(running, { argv, env, cwd }), container });
        return [201, { Id }];
      }
      default:
        return [501, `the local stack does not serve ${action}`];
    }
  }

  #handleExecCall({ action, name, body, socket }: Call): Reply {
    const exec = this.#execs.get(name)?.exec;
    if (!exec) return [404];
    if (action === "GET json") return [200, exec.state];
    if (JSON.parse(String(body)).Detach) {
      exec.run();
      return [200];
    }
    exec.run(socket);
    socket.write("HTTP/1.1 101 Upgraded\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
    return undefined;
  }

  #deleteContainer(name: string): void {
    const container = this.#containers.get(name);
    this.#containers.delete(name);
    for (const [id, entry] of this.#execs) if (entry.container === container) this.#execs.delete(id);
  }
}
