import type { AdminClient, LogOptions, SandboxRef } from "../src/operator/client/admin-client.ts";
import { SECOND_MS, sleep } from "../src/runtime/time.ts";

const RECONNECT_DELAY_MS = SECOND_MS;

/** Yields a log's bytes. With `follow` it reconnects: a deploy drops the connection, as does Node after 5 idle minutes. */
export async function* streamLogBytes(
  client: Pick<AdminClient, "openLog">,
  ref: SandboxRef,
  options: LogOptions,
): AsyncGenerator<Uint8Array> {
  const { job, follow } = options;
  let { body, offset, path } = await client.openLog(ref, options);
  for (;;) {
    try {
      for await (const chunk of body) {
        offset += chunk.length;
        yield chunk;
      }
      return;
    } catch (error) {
      if (!follow) throw error;
    }
    await sleep(RECONNECT_DELAY_MS);
    ({ body, offset } = await client.openLog(ref, { job, path, offset, follow }));
  }
}
