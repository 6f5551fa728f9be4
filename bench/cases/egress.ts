import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { REGISTRY_URL } from "../../local/npm-origin.ts";
import { startBaseline, startProduct, type TimedResult } from "../harness.ts";
import { measureRatio, type Result, type SizeSelector, type Timing } from "../measure.ts";
import { startGit } from "../origins/git.ts";
import { createTinyPackages, toDependencies } from "../origins/packages.ts";
import { startRegistry } from "../origins/registry.ts";
import type { BaselineReceipt } from "../workers/protocol.ts";
import {
  createBaselineExecCall,
  createExecCall,
  formatCount,
  MB,
  REFUSE,
  REPO,
  WITH_REPO,
} from "../workloads.ts";
import { runOnNewKeys } from "./commands.ts";

const BASELINE_LABEL = "The same through a handler that only forwards";
const REQUESTS_PER_ROUND = 500;
const OTHER_JOB_COUNT = 4;

type Shell = (command: string) => Promise<TimedResult<BaselineReceipt>>;

/** A warm sandbox on each side, and the registry that both reach. */
async function startShells(packages = 0): Promise<
  AsyncDisposable & {
    createRounds(
      round: (shell: Shell) => Promise<Timing>,
    ): Record<"measured" | "baseline", () => Promise<Timing>>;
  }
> {
  await using resources = new AsyncDisposableStack();
  const origins = {
    ...resources.use(await startGit()).origins,
    ...resources.use(await startRegistry(createTinyPackages(packages))).origins,
  };
  const product = resources.use(await startProduct({ origins }));
  const baseline = resources.use(await startBaseline({ origins }));
  const measured: Shell = (command) => product.runCalls(createExecCall("key", command, WITH_REPO));
  const bare: Shell = (command) => baseline.runCalls(createBaselineExecCall("key", command));
  await Promise.all([measured("true"), bare("true")]);
  return Object.assign(resources.move(), {
    createRounds: (round: (shell: Shell) => Promise<Timing>) => ({
      measured: () => round(measured),
      baseline: () => round(bare),
    }),
  });
}

/** curl times each transfer itself, on one connection. */
async function runCurl(shell: Shell, path: string, bytesEach: number): Promise<Timing> {
  const flags =
    "--silent --show-error --fail --output /dev/null --write-out '%{size_download} %{time_total}\\n'";
  const { last } = await shell(`curl ${flags} '${REGISTRY_URL}${path}'`);
  const samples = last.receipt.tail
    .trim()
    .split("\n")
    .map((line) => {
      const [bytes, seconds] = line.split(" ").map(Number);
      assert.equal(bytes, bytesEach, `${path} gave ${line}`);
      return Number(seconds) * 1000;
    });
  return { ms: samples.reduce((sum, ms) => sum + ms) / samples.length, samples };
}

export async function* benchmarkEgress(selectSize: SizeSelector): AsyncGenerator<Result> {
  await using shells = await startShells();
  yield measureRatio(
    { workload: "Egress; a 1 kB request", baselineLabel: BASELINE_LABEL, maxRatio: 1.5 },
    {
      rounds: selectSize(9, 3),
      warmUps: selectSize(3, 1),
      ...shells.createRounds((shell) => runCurl(shell, `/small/[1-${REQUESTS_PER_ROUND}]`, 1000)),
    },
  );
  const megabytes = selectSize(500, 50);
  for (const [kind, note] of Object.entries({ sized: "", chunked: " of unstated length" })) {
    yield measureRatio(
      {
        workload: `Egress; a ${megabytes} MB download${note}`,
        baselineLabel: BASELINE_LABEL,
        maxRatio: 1.25,
      },
      {
        rounds: 3,
        warmUps: 0,
        ...shells.createRounds((shell) => runCurl(shell, `/${kind}/${megabytes}`, megabytes * MB)),
      },
    );
  }
}

/** The client times itself, and keeps every connection open until each has its response. */
export async function* benchmarkConnections(selectSize: SizeSelector): AsyncGenerator<Result> {
  const connectionCount = selectSize(800, 80);
  await using git = await startGit();
  await using registry = await startRegistry([]);
  await using product = await startProduct({ origins: { ...git.origins, ...registry.origins } });
  for (let index = 0; index < OTHER_JOB_COUNT; index++) {
    const [, key, input] = createExecCall("shared", "sleep 3600", WITH_REPO, { concurrent: true });
    await product.runCalls(["startExec", key, input]);
  }
  const script = `const agent = new https.Agent({ keepAlive: true, maxFreeSockets: Infinity });
    const startedAt = performance.now();
    const send = () => new Promise((resolve) => https.get("${REGISTRY_URL}/small/1", { agent }, (response) => {
      assert.equal(response.statusCode, 200);
      response.resume().on("end", resolve);
    }));
    Promise.all(Array.from({ length: ${connectionCount} }, send)).then(() => console.log(performance.now() - startedAt));`;
  const runClient = async (key: string): Promise<Timing> => {
    const { last } = await product.runCalls<BaselineReceipt>(
      createExecCall(key, `node -e '${script}'`, WITH_REPO, { concurrent: true }),
    );
    // For a second after a job ends, a connection of the only job is searched for like any other.
    await sleep(1100);
    const ms = Number(last.receipt.tail);
    return { ms, samples: [ms] };
  };
  yield measureRatio(
    {
      workload: `Egress; ${connectionCount} connections beside ${OTHER_JOB_COUNT} other jobs`,
      baselineLabel: "The same as the only job",
      maxRatio: 1.25,
    },
    { rounds: selectSize(5, 1), measured: () => runClient("shared"), baseline: () => runClient("alone") },
  );
}

export async function* benchmarkNpm(selectSize: SizeSelector): AsyncGenerator<Result> {
  const packages = selectSize(300, 30);
  await using shells = await startShells(packages);
  const dependencies = toDependencies(createTinyPackages(packages));
  const runInstall = async (shell: Shell): Promise<Timing> => {
    await shell(
      `rm -rf /tmp/app; mkdir /tmp/app; echo '${JSON.stringify({ dependencies })}' >/tmp/app/package.json`,
    );
    const timing = await shell(
      "cd /tmp/app && npm install --cache cache --no-audit --no-fund --no-update-notifier",
    );
    assert.match(timing.last.receipt.tail, new RegExp(`added ${packages} packages`));
    return timing;
  };
  yield measureRatio(
    { workload: `\`npm install\` of ${packages} packages`, baselineLabel: BASELINE_LABEL, maxRatio: 1.2 },
    { rounds: selectSize(3, 1), warmUps: selectSize(1, 0), ...shells.createRounds(runInstall) },
  );
}

export async function* benchmarkCheckout(selectSize: SizeSelector): AsyncGenerator<Result> {
  const files = selectSize(10_000, 1000);
  await using git = await startGit(files);
  await using product = await startProduct(git);
  await using baseline = await startBaseline(git);
  const clone = `git -c checkout.workers=0 clone --quiet https://github.com/${REPO}.git /workspace`;
  yield measureRatio(
    {
      workload: `Boot and checkout of ${formatCount(files)} files`,
      baselineLabel: BASELINE_LABEL,
      maxRatio: 1.2,
    },
    {
      rounds: selectSize(5, 1),
      measured: () =>
        runOnNewKeys(
          product,
          1,
          (key) => ["ensureSandbox", key, WITH_REPO, REFUSE],
          (key) => ["abort", key],
        ),
      baseline: () =>
        runOnNewKeys(
          baseline,
          1,
          (key) => createBaselineExecCall(key, clone),
          (key) => ["destroy", key],
        ),
    },
  );
}
