import { afterEach, beforeAll, beforeEach, expect } from "vitest";
import { loadProduct } from "./product.ts";
import { World } from "./world.ts";

export const HOUR_MS = 3_600_000;
export const SHELL = { version: 1 };

/** One sandbox in a world that has only the faults that a test injects. `bug` is planted in the product. */
export function useScript(bug) {
  let product;
  const script = {
    async until(done) {
      expect(await script.world.clock.runUntil(done, HOUR_MS)).toBe(true);
    },

    pass: (ms) => script.world.clock.runUntil(() => false, ms),

    send: (method, ...args) => script.sandbox.api[method](script.sandbox.key, ...args),

    async settled(promise) {
      let done = false;
      void Promise.allSettled([promise]).then(() => {
        done = true;
      });
      await script.until(() => done);
      return promise;
    },

    call: (method, ...args) => script.settled(script.send(method, ...args)),

    command(ms, recipe = SHELL, { flags, ...more } = {}) {
      const { commands } = script.world;
      const id = commands.length;
      const input = {
        recipe,
        command: `job ${id}`,
        idempotencyKey: `job-${id}`,
        logPath: "run.log",
        ...flags,
      };
      commands.push({
        id,
        sandbox: script.sandbox.id,
        consumer: "dispatcher",
        ...more,
        input,
        ms,
        exitCode: 0,
        output: Buffer.from("output"),
      });
      return input;
    },

    /** Injects the fault `kind` into the next `times` calls whose names contain `target`. */
    injectFault(kind, target, times = 1) {
      let left = times;
      script.world.faults.shouldInject = (offered, where) =>
        offered === kind && where.includes(target) && left-- > 0;
    },

    get container() {
      return script.world.getContainer(script.sandbox.id);
    },

    get actor() {
      return script.world.env.EXECUTIONS.actors.get(script.sandbox.id);
    },
  };
  beforeAll(async () => {
    product = await loadProduct(bug);
  });
  beforeEach(() => {
    script.world = new World(product, 1);
    script.world.faults.stop();
    script.sandbox = script.world.sandbox("dispatcher", "key");
  });
  afterEach(() => script.world.close());
  return script;
}
