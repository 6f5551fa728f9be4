import { spawn } from "node:child_process";
import type { Socket as UdpSocket } from "node:dgram";
import type { Server, Socket } from "node:net";
import { requireSystemProgram } from "../sandbox/programs.ts";

/** Sockets in one sandbox's network namespace. They all close when the sandbox ends. */
export interface SandboxNetwork {
  http: Server;
  https: Server;
  dns: UdpSocket;
  /** Connects to a port in the sandbox; undefined when nothing listens. */
  connect(port: number): Promise<Socket | undefined>;
}

export async function enterNetwork(
  sandbox: { pid: number; exited: Promise<unknown> },
  socketHelperPath: string,
): Promise<SandboxNetwork> {
  const userArgs = process.getuid?.() === 0 ? [] : ["--user", "--preserve-credentials"];
  // Node does not report a dead parent while a handle that it sent is unacknowledged.
  const parentDeathPrefix = [requireSystemProgram("setpriv"), "--pdeathsig", "KILL"];
  const helper = spawn(
    requireSystemProgram("nsenter"),
    [
      `--target=${sandbox.pid}`,
      "--net",
      ...userArgs,
      ...parentDeathPrefix,
      process.execPath,
      socketHelperPath,
    ],
    { stdio: ["ignore", "ignore", "ignore", "ipc"], env: {}, detached: true },
  );
  const pendingHandles = new Map<string, (handle: unknown) => void>();
  const receiveHandle = <T>(id: string): Promise<T | undefined> =>
    new Promise((resolve) => pendingHandles.set(id, (handle) => resolve(handle as T | undefined)));
  const resolveHandle = (id: string, handle?: unknown): void => {
    pendingHandles.get(id)?.(handle);
    pendingHandles.delete(id);
  };
  const failAll = (): void => {
    for (const id of pendingHandles.keys()) resolveHandle(id);
  };
  helper.on("message", ({ id }: { id: string }, handle) => resolveHandle(id, handle));
  helper.on("error", failAll).on("close", failAll);
  void sandbox.exited.then(() => helper.kill("SIGKILL"));

  const [http, https, dns] = await Promise.all([
    receiveHandle<Server>("http"),
    receiveHandle<Server>("https"),
    receiveHandle<UdpSocket>("dns"),
  ]);
  void sandbox.exited.then(() => {
    for (const listener of [http, https, dns]) listener?.close();
  });
  if (!http || !https || !dns)
    throw new Error(`cannot enter the network namespace of sandbox process ${sandbox.pid}`);

  let nextRequestId = 0;
  const connect = async (port: number): Promise<Socket | undefined> => {
    if (!helper.connected) return undefined;
    const id = String(nextRequestId++);
    helper.send({ id, port });
    return (await receiveHandle<Socket>(id))?.setNoDelay();
  };
  return { http, https, dns, connect };
}
