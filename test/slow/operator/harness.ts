import { randomUUID } from "node:crypto";
import { expect, vi } from "vitest";
import { startStack } from "../../../local/stack.ts";
import { AdminClient } from "../../../src/operator/client/admin-client.ts";
import { NO_AUTOSAVE } from "../../support/world.ts";

export const FAULTS_WORKER = new URL("faults.worker.ts", import.meta.url).pathname;
export const RECIPE = { version: 1 };

export const createRef = (key) => ({ consumer: "dispatcher", key });

export const waitForCondition = (condition) => vi.waitUntil(condition, { timeout: 60_000, interval: 25 });

/** A stack, with the dispatcher's facade and an admin client. */
export async function startHarness(options) {
  const stack = await startStack({ ...options, vars: { ...NO_AUTOSAVE, ...options?.vars } });
  const headers = { authorization: `Bearer ${stack.token}` };
  const facade = stack.facade("dispatcher");
  const createInput = (command, overrides) => ({
    recipe: RECIPE,
    command,
    idempotencyKey: randomUUID(),
    logPath: "run.log",
    ...overrides,
  });
  const expectOk = (outcome) => {
    expect(outcome).toMatchObject({ ok: true });
    return outcome;
  };
  return {
    stack,
    facade,
    headers,
    admin: new AdminClient({ url: stack.url, headers, as: "tester" }),
    request: (path, init) => fetch(stack.url + path, { headers, ...init }),
    /** Calls a route of `FAULTS_WORKER`. */
    callTestRoute: async (name, value = null) =>
      (await fetch(`${stack.url}/test/${name}`, { method: "POST", body: JSON.stringify(value) })).json(),
    createInput,
    runCommand: (key, command, overrides) =>
      facade.execUnderGrant(key, createInput(command, overrides)).then(expectOk),
    startJob: (key, command, overrides) =>
      facade.startExec(key, createInput(command, overrides)).then(expectOk),
    /** Starts a command that runs `before`, waits, and runs `after` once the returned function is called. */
    async startGatedJob(key, before, after) {
      const wait = "until [ -e /tmp/go ]; do sleep 0.05; done";
      await this.startJob(key, `${before}; ${wait}; ${after}`);
      return () => facade.writeFile(key, RECIPE, "/tmp/go", "").then(expectOk);
    },
    /** Aborts every key that holds a slot or is queued. */
    async releaseAll() {
      await waitForCondition(async () => {
        const entries = (await this.admin.listPools()).pools.flatMap(({ holders, line }) => [
          ...line,
          ...holders,
        ]);
        for (const { consumer, key } of entries) await stack.facade(consumer).abort(key);
        return entries.length === 0;
      });
      await waitForCondition(() => stack.sandboxes().length === 0);
    },
  };
}
