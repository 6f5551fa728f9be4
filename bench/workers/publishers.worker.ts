// The production Worker, with a way to send the Feed what many busy sandboxes would.
import { WorkerEntrypoint } from "cloudflare:workers";
import { Publisher } from "../../src/actors/feed/publisher.ts";
import type { EventDetail } from "../../src/contract/index.ts";
import type { Env } from "../../src/env.ts";
import { SECOND_MS, sleep } from "../../src/runtime/time.ts";
import type { PublishersApi } from "./protocol.ts";

export * from "../../src/index.ts";
export { default } from "../../src/index.ts";

const COMMAND_MS = 300;
const NO_STORAGE = { kv: { get() {}, put() {}, delete() {} } as unknown as SyncKvStorage };

export class Publishers extends WorkerEntrypoint<Env> implements PublishersApi {
  async run(sandboxes: number, commands: number): Promise<void> {
    await Promise.all(
      Array.from({ length: sandboxes }, (_, number) => this.#simulateSandbox(`key-${number}`, commands)),
    );
  }

  async #simulateSandbox(key: string, commands: number): Promise<void> {
    const source = { pool: "lean", consumer: "dispatcher", key };
    const sending: Promise<unknown>[] = [];
    const publisher = new Publisher(
      this.env,
      { waitUntil: (work) => sending.push(work), storage: NO_STORAGE },
      () => source,
    );
    const publish = (detail: EventDetail): void =>
      publisher.publish({ ...detail, ...source, at: Date.now() });
    await sleep(Math.random() * SECOND_MS);
    for (let count = 0; count < commands; count++) {
      const job = { idempotencyKey: crypto.randomUUID() };
      publish({ type: "fence", action: "opened", ...job, granted: ["github.com"] });
      publish({ type: "command", action: "started", ...job, command: "npm test", logPath: "run.log" });
      await sleep(COMMAND_MS);
      publish({ type: "fence", action: "closed", ...job });
      publish({
        type: "command",
        action: "finished",
        ...job,
        command: "npm test",
        exitCode: 0,
        durationMs: COMMAND_MS,
      });
      await sleep(SECOND_MS - COMMAND_MS);
    }
    await Promise.all(sending);
  }
}
