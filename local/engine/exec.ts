import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { type Command, type Sandbox, waitForExitCode } from "../sandbox/sandbox.ts";

const STDOUT_FRAME = 1;
const STDERR_FRAME = 2;

/** One `exec()` call: created, then started, then inspected. */
export class Exec {
  readonly #sandbox: Sandbox;
  readonly #command: Command;
  readonly state: { Running: boolean; ExitCode: number | null; Pid: number } = {
    Running: false,
    ExitCode: null,
    Pid: 0,
  };

  constructor(sandbox: Sandbox, command: Command) {
    this.#sandbox = sandbox;
    this.#command = command;
  }

  /** With a socket, stdin is read from it and output is framed onto it; it ends once `state` is final. */
  run(socket?: Socket): void {
    const child = this.#sandbox.exec(this.#command);
    Object.assign(this.state, { Running: true, Pid: child.pid });
    if (socket) {
      socket.pipe(child.stdin);
      child.stdin.on("close", () => socket.unpipe().resume());
      forwardOutput(child.stdout, STDOUT_FRAME, socket);
      forwardOutput(child.stderr, STDERR_FRAME, socket);
    }
    const closeStreams = (): void => {
      for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
    };
    if (socket) socket.on("close", closeStreams);
    else closeStreams();
    void waitForExitCode(child).then((ExitCode) => {
      Object.assign(this.state, { ExitCode, Running: false });
      socket?.end();
    });
  }
}

function forwardOutput(output: Readable, kind: number, socket: Socket): void {
  socket.on("drain", () => output.resume());
  output.on("data", (chunk: Buffer) => {
    const header = Buffer.alloc(8);
    header.writeUInt8(kind, 0);
    header.writeUInt32BE(chunk.length, 4);
    socket.cork();
    socket.write(header);
    if (!socket.write(chunk)) output.pause();
    socket.uncork();
  });
}
