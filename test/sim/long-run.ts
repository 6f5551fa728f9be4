import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { addTotals } from "./totals.ts";

/** Each process has a core to itself, and most of what a history allocates dies young. */
const V8_FLAGS = ["--max-semi-space-size=64", "--min-semi-space-size=64", "--single-threaded-gc"];
/** A rare failure should not hide the next, and a common one should not take hours to report. */
const MAX_FAILURES = 5;

/**
 * Runs the seeds after `run.ranTo`, up to `last`, or until `signal` aborts. `run` always describes an unbroken range
 * of seeds: its `failures`, and the `totals` of the others.
 */
export async function continueRun(run, { last, processes, signal }) {
  const early = new Map();
  const children = Array.from({ length: processes }, (_, index) =>
    fork(join(import.meta.dirname, "runner.ts"), [run.ranTo + 1 + index, last, processes], {
      execArgv: V8_FLAGS,
      // An interrupt from the terminal is for this process alone.
      detached: true,
    }),
  );
  const stop = () => {
    for (const child of children) child.kill();
  };
  const hasFailedOften = () => run.failures.length >= MAX_FAILURES;

  function recordResult({ seed, ...result }) {
    early.set(seed, result);
    while (!hasFailedOften() && early.has(run.ranTo + 1)) {
      const { violation, ...figures } = early.get(++run.ranTo);
      early.delete(run.ranTo);
      if (violation) run.failures.push({ seed: run.ranTo, ...violation });
      else addTotals(run, { totals: figures });
      // The rest of that process's seeds will never come.
      if (violation?.promise === "crash") stop();
    }
    if (hasFailedOften()) stop();
  }

  async function waitForChild(child, index) {
    let next = run.ranTo + 1 + index;
    child.on("message", (result) => {
      next += processes;
      recordResult(result);
    });
    await once(child, "close");
    if (next <= last && !child.killed)
      recordResult({ seed: next, violation: { promise: "crash", detail: "the history ended its process" } });
  }

  signal.addEventListener("abort", stop);
  await Promise.all(children.map(waitForChild));
}
