import { setTimeout as sleep } from "node:timers/promises";
import { POOL_NAMES } from "../../src/contract/index.ts";

const MEAN_INTERVAL_MS = 2000;
const OUTAGE_MS = 1500;

const WEIGHTS = { execution: 10, pool: 3, consumer: 1, feed: 1, sandbox: 2, supervisor: 2, r2: 1 };

/** Kills one sandbox's supervisor, or its first process, which is the supervisor's parent. */
function killSandboxProcess({ deployment, random }, pidField) {
  const supervisor = random.pick(
    deployment.listSandboxProcesses().filter(({ name }) => name === "supervisor"),
  );
  return supervisor !== undefined && process.kill(supervisor[pidField], "SIGKILL");
}

/** Each returns false if it found no target. */
const FAULTS = {
  execution({ deployment, random, clients }) {
    const { consumer, key } = random.pick(clients);
    return deployment.injectFault("execution", consumer, key);
  },
  pool: ({ deployment, random }) => deployment.injectFault("actor", "POOLS", random.pick(POOL_NAMES)),
  consumer: ({ deployment, random, clients }) =>
    deployment.injectFault("actor", "CONSUMERS", random.pick(clients).consumer),
  feed: ({ deployment }) => deployment.injectFault("actor", "FEED", "feed"),
  sandbox: (run) => killSandboxProcess(run, "parent"),
  supervisor: (run) => killSandboxProcess(run, "pid"),
  async r2({ deployment }) {
    await deployment.injectFault("r2", "down");
    await sleep(OUTAGE_MS);
    await deployment.injectFault("r2", "up");
  },
};

export async function injectFaults(run, ms) {
  const { random, report } = run;
  for (const end = Date.now() + ms; Date.now() < end;) {
    await sleep(random.between(0, 2 * MEAN_INTERVAL_MS));
    const kind = random.weighted(WEIGHTS);
    if ((await Promise.try(FAULTS[kind], run).catch(() => false)) !== false) report.addFault(kind);
  }
}
