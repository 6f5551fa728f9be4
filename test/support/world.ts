import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { JOB_ROOT_DIR } from "../../containers/paths.ts";
import { startGitOrigin } from "../../local/git-origin.ts";
import { startStack } from "../../local/stack.ts";

export const SHELL = { version: 1 };
export const APP = { version: 1, repo: { owner: "acme", name: "app" } };
/** Under `npm run test:images`, sandboxes have their images' programs, and must not use the host's. */
export const ON_IMAGES = Boolean(process.env.SUBSTRATE_IMAGES);
export const REFUSE = { mode: "refuse" } as const;

/** Settings for a test that kills containers or counts operations, which an autosave would race with. */
export const NO_AUTOSAVE = { AUTOSAVE_DELAY_MS: "7200000" };

export function expectOk(outcome) {
  expect(outcome, JSON.stringify(outcome.refusal)).toMatchObject({ ok: true });
  return outcome;
}

export function expectRefusal(outcome) {
  expect(outcome).toMatchObject({ ok: false });
  return outcome.refusal;
}

export function createInput(command, overrides = {}) {
  return { recipe: SHELL, command, idempotencyKey: randomUUID(), logPath: "run.log", ...overrides };
}

export function createApproval(command, ordinal = 1) {
  const commandSha256 = createHash("sha256").update(command).digest("hex");
  return { taskId: "task", ordinal, commandSha256, approvedBy: "run-definition", approvedAt: Date.now() };
}

export const waitUntil = (getValue, timeout = 20_000) =>
  expect.poll(() => getValue(), { timeout, interval: 25 });

/** Returns a shell command that waits until `path` exists. */
export const waitForFileCommand = (path) => `until [ -e ${path} ]; do sleep 0.02; done`;

/**
 * One stack and one git origin for a file. The keys that a test takes from `createKey()` are aborted after it.
 * `createOptions` is the stack's options, or a function that resolves to them.
 */
export function useWorld(createOptions = {}) {
  const keys = [];
  let options;
  const startWorldStack = (overrides = {}) =>
    startStack({
      main: "test/support/faults.worker.ts",
      consumers: { dispatcher: "DispatcherFacade", fractalbot: "FractalbotFacade", faults: "Faults" },
      origins: { "github.com": world.git.url },
      ...options,
      ...overrides,
      vars: { ...NO_AUTOSAVE, ...(overrides.vars ?? options.vars) },
    });
  const world = {
    git: undefined,
    stack: undefined,
    get api() {
      return world.stack.facade("dispatcher");
    },
    get faults() {
      return world.stack.facade("faults");
    },
    createKey(name = randomUUID()) {
      keys.push(name);
      return name;
    },
    runCommand: async (key, command, overrides) =>
      expectOk(await world.api.execUnderGrant(key, createInput(command, overrides))),
    runShell: async (key, command, overrides) =>
      (await world.runCommand(key, command, overrides)).receipt.tail,
    /** Starts a command with a log of its own. */
    async startJob(key, command, overrides) {
      const id = randomUUID();
      const request = createInput(command, { idempotencyKey: id, logPath: `${id}.log`, ...overrides });
      expectOk(await world.api.startExec(key, request));
      return {
        id,
        request,
        join: async () => expectOk(await world.api.execUnderGrant(key, request)).receipt,
        waitForOutput: (text) => waitUntil(() => world.readLog(key, request.logPath)).toContain(text),
        writeStdin: async (data, options) => expectOk(await world.api.writeStdin(key, id, data, options)),
      };
    },
    startDetached: async (key, command, overrides) =>
      expectOk(
        await world.api.startDetached(key, createInput(command, { logPath: "detached.log", ...overrides })),
      ).process,
    getDetachedStatus: async (key, { id }) => expectOk(await world.api.detachedStatus(key, id)).status,
    readLog: async (key, path = "run.log", range = undefined) =>
      Buffer.from(expectOk(await world.api.readLog(key, path, range)).bytes).toString(),
    waitForFile: (key, path) => waitUntil(async () => (await world.api.readFile(key, path)).ok).toBe(true),
    getPoolStatus: async (name = "lean") =>
      (await world.api.poolStatus()).pools.find(({ pool }) => pool === name),
    listArchives: async (key) =>
      (await world.faults.listObjects(key)).filter((name) => name.startsWith("checkpoints/")),
    async killContainers() {
      for (const { pid } of world.stack.sandboxes()) process.kill(pid, "SIGKILL");
      await waitUntil(() => world.stack.sandboxes()).toEqual([]);
    },
    /** Creates `path` in the only running sandbox, without a call to its actor. */
    touchFromHost: (path) =>
      writeFile(`/proc/${world.stack.sandboxes()[0].pid}/root${JOB_ROOT_DIR}${path}`, ""),
    /** Signals the newest sandbox's supervisor from the host, and returns before the platform detects it. */
    killSupervisor(signal = "SIGKILL") {
      const { pid } = world.stack.sandboxes().at(-1);
      const supervisor = Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"), 10);
      process.kill(supervisor, signal);
    },
    async restartStack(overrides) {
      await world.stack.stop();
      world.stack = await startWorldStack(overrides);
    },
  };
  beforeAll(async () => {
    world.git = await startGitOrigin(
      Object.fromEntries(
        ["acme/app", "acme/parent", "acme/Lib"].map((repo) => [repo, { "README.md": "first\n" }]),
      ),
    );
    options = typeof createOptions === "function" ? await createOptions() : createOptions;
    world.stack = await startWorldStack();
  });
  afterEach(async () => {
    await world.faults.set({ r2: false, r2PutDelayMs: 0, failingBoots: 0 });
    await Promise.all(keys.splice(0).map((key) => world.api.abort(key)));
  });
  afterAll(async () => {
    await world.stack?.stop();
    await world.git?.stop();
  });
  return world;
}
