import * as fc from "fast-check";
import { expect } from "vitest";

/** Set by `npm run fuzz`. Without it every run tries the same cases. */
const { FUZZ_SEED } = process.env;
const FIXED_SEED = 20_270_104;
const FUZZ_FACTOR = 50;

/** Checks a property on `cases` inputs or, when fuzzing, on many times as many. */
export async function forAll(property, cases) {
  const seed = Number(FUZZ_SEED ?? FIXED_SEED);
  const numRuns = FUZZ_SEED ? cases * FUZZ_FACTOR : cases;
  if (FUZZ_SEED)
    process.stdout.write(`FUZZ_SEED=${seed}: ${numRuns} cases: ${expect.getState().currentTestName}\n`);
  await fc.assert(property, { seed, numRuns });
}

/** Split offsets, for `splitBytes`. */
export const anySplitOffsets = fc.array(fc.nat(), { maxLength: 40, size: "max" });

export function splitBytes(bytes, offsets) {
  const ends = [...new Set([...offsets.map((offset) => offset % (bytes.length + 1)), bytes.length])].sort(
    (a, b) => a - b,
  );
  return ends
    .map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end))
    .filter(({ length }) => length > 0);
}

/** Inputs of `source`, each with up to three byte ranges replaced. */
export function mutateBytes(source) {
  const edit = fc.record({ at: fc.nat(), removed: fc.nat(4), added: fc.uint8Array({ maxLength: 4 }) });
  return fc.tuple(source, fc.array(edit, { minLength: 1, maxLength: 3 })).map(([original, edits]) =>
    edits.reduce((bytes, { at, removed, added }) => {
      const start = at % (bytes.length + 1);
      return Buffer.concat([bytes.subarray(0, start), added, bytes.subarray(start + removed)]);
    }, Buffer.from(original)),
  );
}
