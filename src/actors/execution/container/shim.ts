import { LIMITS } from "../../../contract/index.ts";
import { createUnavailableError } from "../../../runtime/refusal.ts";

/** A frame's header ends with the length of its payload. */
const HEADER_BYTES = 10;

export type ShimHost = Pick<Container, "exec" | "interceptOutboundHttp">;

/** Fails before it passes on the header of an oversized frame. */
export function createFrameLimiter(): TransformStream<Uint8Array, Uint8Array> {
  let header: number[] = [];
  let remainingPayloadBytes = 0;
  return new TransformStream({
    transform(chunk, controller): void {
      let offset = remainingPayloadBytes;
      while (offset < chunk.length) {
        if (header.push(chunk[offset++] as number) < HEADER_BYTES) continue;
        const length = Buffer.from(header).readUInt32LE(HEADER_BYTES - 4);
        if (length > LIMITS.directoryBytes)
          throw createUnavailableError(
            "too-large",
            `the sandbox's response is over ${LIMITS.directoryBytes} bytes`,
          );
        header = [];
        offset += length;
      }
      remainingPayloadBytes = offset - chunk.length;
      controller.enqueue(chunk);
    },
  });
}

/** `DirectoryBackup` allocates whatever its shim announces, so that is bounded in case a workload escapes the job namespace. */
export function createShimHost(container: Container): ShimHost {
  return {
    interceptOutboundHttp: (host, gateway) => container.interceptOutboundHttp(host, gateway),
    async exec(argv, options): Promise<ExecProcess> {
      const shim = await container.exec(argv, options);
      const { stdin, stdout, stderr, exitCode } = shim;
      const kill = (signal?: number): void => shim.kill(signal);
      return {
        stdin,
        stdout: stdout?.pipeThrough(createFrameLimiter()) ?? null,
        stderr,
        exitCode,
        kill,
      } as ExecProcess;
    },
  };
}
