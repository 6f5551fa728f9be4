import { once } from "node:events";
import { type JobSecrets, StreamMasker } from "./secrets.ts";
import type { Shell } from "./shell.ts";

export type Stream = "stdout" | "stderr";

/** Reads a job's pipes, and passes the output to `onOutput` with secrets masked. */
export class OutputCapture {
  /** Resolves once `release` has been called, and no process holds a pipe. */
  readonly ended: Promise<unknown>;
  lastOutputAt = 0;
  readonly #pipes: (ReturnType<Shell["openOutputPipe"]> & { flush(): void })[];
  #flushTimer: NodeJS.Timeout | undefined;

  /** With `flushDelayMs`, a possible prefix of a secret is emitted after that long with no output. */
  constructor(
    shell: Shell,
    streams: readonly Stream[],
    secrets: JobSecrets,
    flushDelayMs: number | undefined,
    onOutput: (stream: Stream, chunk: Buffer) => void,
  ) {
    this.#pipes = streams.map((stream) => {
      const masker = new StreamMasker(secrets);
      const pipe = shell.openOutputPipe(stream);
      pipe.reader.on("data", (chunk: Buffer) => {
        this.lastOutputAt = performance.now();
        onOutput(stream, masker.push(chunk));
        if (flushDelayMs === undefined || secrets.version === 0) return;
        clearTimeout(this.#flushTimer);
        this.#flushTimer = setTimeout(() => this.flush(), flushDelayMs);
      });
      const flush = (): void => {
        const suffix = masker.flush();
        if (suffix?.length) onOutput(stream, suffix);
      };
      return { ...pipe, flush };
    });
    this.ended = Promise.all(this.#pipes.map(({ reader }) => once(reader, "close")));
  }

  /** Call once, when the job's main process has exited or will never start. */
  release(): void {
    for (const pipe of this.#pipes) pipe.release();
  }

  /** Emits the bytes that were buffered as a possible prefix of a secret. */
  flush(): void {
    for (const pipe of this.#pipes) pipe.flush();
  }

  close(): void {
    clearTimeout(this.#flushTimer);
    for (const { reader } of this.#pipes) reader.destroy();
  }
}
