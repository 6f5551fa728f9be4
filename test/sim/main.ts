import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Command } from "commander";
import { parseNonNegativeInteger } from "../../cli/flags.ts";
import { runHistory } from "./history.ts";
import { runLoad } from "./load.ts";
import { continueRun } from "./long-run.ts";
import { loadProduct } from "./product.ts";
import { describeTotals } from "./totals.ts";

const PROGRESS_MS = 20_000;

const options = new Command("npm run sim --")
  .description("Runs the real actors through seeded histories of calls and faults.")
  .option("--histories <N>", "how many to run", parseNonNegativeInteger, 10_000)
  .option("--from <SEED>", "the first seed", parseNonNegativeInteger, 1)
  .option("--processes <N>", "how many to run at once", parseNonNegativeInteger, availableParallelism())
  .option("--totals <FILE>", "keep the totals there, and continue the run that it already holds")
  .option("--seed <SEED>", "replay one history, and print all that happens in it", parseNonNegativeInteger)
  .option(
    "--load <SANDBOXES>",
    "run a command a second in each for a minute, and print each object's request rate",
    parseNonNegativeInteger,
  )
  .parse()
  .opts();

async function runMany({ histories, from, processes, totals: file }) {
  const run =
    file && existsSync(file)
      ? JSON.parse(readFileSync(file, "utf8"))
      : { from, ranTo: from - 1, failures: [], seconds: 0 };
  const last = run.from + histories - 1;
  const startedAt = Date.now() - run.seconds * 1000;
  function report() {
    run.seconds = (Date.now() - startedAt) / 1000;
    if (file) writeFileSync(file, JSON.stringify(run));
    const failed = run.failures.length;
    const outcome = `${run.ranTo - run.from + 1 - failed} pass and ${failed} fail`;
    console.log(
      `Seeds ${run.from} to ${run.ranTo}: ${outcome}, after ${(run.seconds / 60).toFixed(1)} minutes, ${processes} at a time.`,
    );
  }
  const interrupt = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupt.abort());
  const progress = setInterval(report, PROGRESS_MS);
  await continueRun(run, { last, processes, signal: interrupt.signal });
  clearInterval(progress);
  report();
  if (run.totals) console.log(describeTotals(run.totals));
  for (const { promise, detail, seed } of run.failures)
    console.log(`\n${promise}: ${detail}\nReplay: npm run sim -- --seed ${seed}`);
  if (run.ranTo < last)
    console.log(`\nContinue: npm run sim -- --from ${run.ranTo + 1} --histories ${last - run.ranTo}`);
  return run.ranTo >= last && run.failures.length === 0;
}

if (options.load !== undefined) {
  const product = await loadProduct(undefined, { withFeed: true });
  const { requestsPerSecond, ...feed } = await runLoad(product, { sandboxes: options.load, seconds: 60 });
  console.table(requestsPerSecond);
  console.log(feed);
} else if (options.seed !== undefined) {
  const { violation } = await runHistory(await loadProduct(), options.seed, { trace: console.log });
  process.exitCode = violation ? 1 : 0;
} else {
  process.exitCode = (await runMany(options)) ? 0 : 1;
}
