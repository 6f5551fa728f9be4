import { randomUUID } from "node:crypto";
import { REGISTRY_URL } from "../../local/npm-origin.ts";
import type { ExecInput, Substrate } from "../../src/contract/index.ts";
import { startProduct } from "../harness.ts";
import { createArray, measureRatio, type Result, type SizeSelector, type Timing } from "../measure.ts";
import { startGit } from "../origins/git.ts";
import { startRegistry } from "../origins/registry.ts";
import type { Call } from "../workers/protocol.ts";
import { createExecCall, WITH_REPO } from "../workloads.ts";

const PROCESSES = 200;
const PER_ROUND = 10;
const TERMINAL = "terminal";
const PTY = { cols: 80, rows: 24 };

const createCommandCalls =
  (text: string, overrides?: Partial<ExecInput>) =>
  (key: string): Call<Substrate>[] => [createExecCall(key, text, WITH_REPO, overrides)];

const FEATURES: Record<string, (key: string) => Call<Substrate>[]> = {
  "A warm command": createCommandCalls("true"),
  "A command with `splitOutput` and `secretEnv`": createCommandCalls("echo out", {
    splitOutput: true,
    secretEnv: { A: "b" },
  }),
  "A command as `user`": createCommandCalls("true", { user: "user" }),
  "A command on a terminal": createCommandCalls("true", { pty: PTY }),
  "A command that makes a request, beside a service": createCommandCalls(
    `curl -fsSo /dev/null ${REGISTRY_URL}/small/1`,
  ),
  "A service, started and cancelled"(key) {
    const [, , service] = createExecCall(key, "sleep 1000", WITH_REPO, { background: true });
    return [
      ["startExec", key, service],
      ["cancelExec", key, service.idempotencyKey],
    ];
  },
  "`signalExec`": (key) => [["signalExec", key, TERMINAL, "SIGWINCH"]],
  "`resizeTerminal`": (key) => [["resizeTerminal", key, TERMINAL, PTY]],
  "`listJobs`": (key) => [["listJobs", key]],
};

/** Each feature of jobs, in a sandbox that has many processes and in one that has few. */
export async function* benchmarkProcesses(selectSize: SizeSelector): AsyncGenerator<Result> {
  await using git = await startGit();
  await using registry = await startRegistry();
  await using product = await startProduct({ origins: { ...git.origins, ...registry.origins } });
  const [busyKey, idleKey] = [randomUUID(), randomUUID()];
  for (const key of [busyKey, idleKey]) {
    const [, , terminal] = createExecCall(key, "cat", WITH_REPO, {
      background: true,
      pty: PTY,
      idempotencyKey: TERMINAL,
    });
    await product.runCalls(["startExec", key, terminal]);
  }
  await product.runCalls(
    ...createCommandCalls(`for n in $(seq ${PROCESSES}); do sleep 1000 & done`, { leftovers: "detach" })(
      busyKey,
    ),
  );
  for (const [workload, createCalls] of Object.entries(FEATURES)) {
    const createRound = (key: string) => (): Promise<Timing> =>
      product.runCycles(createArray(PER_ROUND, () => createCalls(key)));
    yield measureRatio(
      { workload: `${workload}; ${PROCESSES} processes`, baselineLabel: "The same with none" },
      {
        rounds: selectSize(7, 1),
        warmUps: selectSize(3, 1),
        measured: createRound(busyKey),
        baseline: createRound(idleKey),
      },
    );
  }
}
