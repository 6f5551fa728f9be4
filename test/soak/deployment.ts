import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { deriveApiToken } from "../../local/api-token.ts";
import { resolvePackagePath } from "../../local/paths.ts";
import { connect } from "../../src/client/index.ts";
import { measureLiveHeapMib } from "./heap.ts";
import { listChildPids, listProcessTree, readCommandLine } from "./processes.ts";

const SAMPLE_INTERVAL_MS = 50;
const MAX_LOG_LINES = 40;
/** The programs of the stack itself. Anything else below it belongs to a sandbox. */
const STACK_PROGRAMS = ["workerd", "esbuild"];

const toPairFlags = (flag, values) => Object.entries(values).flatMap((pair) => [flag, pair.join("=")]);

/** `npm start`, which can be killed outright, and started again on its state and its port. */
export class Deployment {
  /** The most sandboxes that have run at once, by pool. */
  peaks = {};
  /** Every process that the command was seen to have. */
  seenProcesses = new Set();
  /** The last lines that it logged. */
  log = [];
  #flags;
  #running;
  #ready = { url: "http://127.0.0.1:0" };

  constructor({ stateDir, vars, origins }) {
    this.#flags = [
      ...["--state-dir", stateDir, "--main", join(import.meta.dirname, "soak.worker.ts")],
      ...[
        ...toPairFlags("--var", vars),
        ...toPairFlags("--origin", origins),
        "--offline",
        "--inspect",
        "--json",
      ],
    ];
  }

  async start() {
    const command = [
      "npm",
      "start",
      "--silent",
      "--",
      "--port",
      new URL(this.#ready.url).port,
      ...this.#flags,
    ];
    const npm = spawn("setpriv", ["--pdeathsig", "KILL", ...command], {
      cwd: resolvePackagePath("."),
      stdio: ["ignore", "pipe", "pipe"],
      // Where Node's own inspector is to listen, once it is signalled.
      env: { ...process.env, NODE_OPTIONS: "--inspect-port=0" },
    });
    const stderr = createInterface(npm.stderr).on("line", (line) => {
      this.log = [...this.log, line].slice(-MAX_LOG_LINES);
    });
    const ended = once(npm, "exit");
    const [line] = await Promise.race([once(createInterface(npm.stdout), "line"), ended.then(() => [])]);
    if (!line) throw new Error(`npm start exited with code ${npm.exitCode} before it was ready`);
    this.#ready = JSON.parse(line);
    const workerd = listProcessTree(npm.pid).find(({ name }) => name === "workerd");
    const pid = workerd.parent;
    const sampleTimer = setInterval(() => this.#countSandboxes(pid), SAMPLE_INTERVAL_MS);
    this.#running = { npm, pid, stderr, ended: ended.then(() => clearInterval(sampleTimer)) };
  }

  /** The HTTP API, with the consumer's own token. */
  getFacade(consumer) {
    const { url, token } = this.#ready;
    return connect({ url, consumer, token: deriveApiToken(token, consumer) });
  }

  /** Causes one of the faults of `soak.worker.ts`. */
  async injectFault(...segments) {
    const { ok, status } = await fetch(`${this.#ready.url}/soak/${segments.join("/")}`, { method: "POST" });
    if (!ok) throw new Error(`fault "${segments.join("/")}" returned status ${status}`);
  }

  listSandboxProcesses() {
    return this.#listProcesses().filter(({ name }, index) => index > 0 && !STACK_PROGRAMS.includes(name));
  }

  /** Triggers no garbage collection. */
  readResidentMib() {
    const [stack, ...others] = this.#listProcesses();
    return { workerd: others.find(({ name }) => name === "workerd").mib, node: stack.mib };
  }

  /** Reading it collects the garbage of the Worker, and of the Node process around it. */
  async measureLiveHeapMib() {
    this.#running.inspectorUrl ??= await this.#openNodeInspector();
    return {
      worker: await measureLiveHeapMib(this.#ready.inspectorUrl),
      node: await measureLiveHeapMib(this.#running.inspectorUrl, "HeapProfiler.collectGarbage"),
    };
  }

  /** `SIGINT` is what Ctrl-C sends. */
  async stop(signal) {
    if (!this.#running) return;
    const { npm, pid, ended } = this.#running;
    for (const { id } of listProcessTree(npm.pid)) this.seenProcesses.add(id);
    this.#running = undefined;
    if (npm.exitCode === null) process.kill(pid, signal);
    await ended;
  }

  /** The stack's own Node process, and then all below it. */
  #listProcesses() {
    const tree = listProcessTree(this.#running.pid);
    for (const { id } of tree) this.seenProcesses.add(id);
    return tree;
  }

  async #openNodeInspector() {
    const lines = on(this.#running.stderr, "line");
    process.kill(this.#running.pid, "SIGUSR1");
    for await (const [line] of lines)
      if (line.startsWith("Debugger listening")) return line.split(" ").at(-1);
  }

  /** Each sandbox is a child of the stack. */
  #countSandboxes(stack) {
    const pools = listChildPids(stack).flatMap(
      (pid) => /SOAK_POOL=(\w+)/.exec(readCommandLine(pid))?.[1] ?? [],
    );
    for (const [pool, { length }] of Map.groupBy(pools, (name) => name))
      this.peaks[pool] = Math.max(this.peaks[pool] ?? 0, length);
  }
}
