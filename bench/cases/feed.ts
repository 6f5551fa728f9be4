import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { ReadersOptions } from "../feed-readers.ts";
import { getWorkerPath, startProduct } from "../harness.ts";
import { computeStatistics, measureRatio, type Result, type SizeSelector, type Timing } from "../measure.ts";
import { startGit } from "../origins/git.ts";
import type { PublishersApi } from "../workers/protocol.ts";
import { runWarmExecs } from "./commands.ts";

const SOCKETS = 100;
const BUSY_SANDBOXES = 750;
const BUSY_SOCKETS = 10;
const EXECS_PER_ROUND = 100;

export async function* benchmarkFeed(selectSize: SizeSelector): AsyncGenerator<Result> {
  yield* measureWatchedCommands(selectSize);
  yield await measureBusySandboxes(selectSize(20, 2));
}

/** The readers throw if the Feed closes a socket, and the case does not end unless every command's end arrives. */
async function measureBusySandboxes(commands: number): Promise<Result> {
  await using product = await startProduct({
    main: getWorkerPath("publishers"),
    consumers: { publishers: "Publishers" },
  });
  const { url, token, facade } = product.stack;
  const workerData: ReadersOptions = {
    url,
    token,
    sockets: BUSY_SOCKETS,
    compressed: true,
    commands: BUSY_SANDBOXES * commands,
  };
  await using readers = new Worker(new URL("../feed-readers.ts", import.meta.url), { workerData });
  await once(readers, "message");
  const [[ages]] = await Promise.all([
    once(readers, "message"),
    facade<PublishersApi>("publishers").run(BUSY_SANDBOXES, commands),
  ]);
  const workload = `From an event to a feed socket; ${BUSY_SANDBOXES} senders, each with a command a second`;
  return {
    kind: "timed",
    workload,
    measured: computeStatistics((ages as number[]).map((ms) => ({ ms, samples: [ms] }))),
  };
}

async function* measureWatchedCommands(selectSize: SizeSelector): AsyncGenerator<Result> {
  await using git = await startGit();
  await using product = await startProduct(git);
  const { url, token } = product.stack;
  const runExecs = (): Promise<Timing> => runWarmExecs(product, "key", EXECS_PER_ROUND);
  const delays: Timing[] = [];
  const runWithReaders = async (compressed: boolean): Promise<Timing> => {
    const workerData: ReadersOptions = {
      url,
      token,
      sockets: SOCKETS,
      compressed,
      commands: EXECS_PER_ROUND,
    };
    await using readers = new Worker(new URL("../feed-readers.ts", import.meta.url), { workerData });
    await once(readers, "message");
    const [[ages], timing] = await Promise.all([once(readers, "message"), runExecs()]);
    delays.push(...(ages as number[]).map((ms) => ({ ms, samples: [ms] })));
    return timing;
  };
  await runExecs();
  for (const compressed of [false, true]) {
    const workload = `Warm exec; ${SOCKETS} feed sockets open${compressed ? ", each compressed" : ""}`;
    yield measureRatio(
      { workload, baselineLabel: "The same with none", maxRatio: 1.1 },
      {
        rounds: selectSize(7, 1),
        warmUps: 0,
        measured: () => runWithReaders(compressed),
        baseline: runExecs,
      },
    );
  }
  const workload = `From an event to a feed socket; ${SOCKETS} open`;
  yield { kind: "timed", workload, measured: computeStatistics(delays), maxP99Ms: 250 };
}
