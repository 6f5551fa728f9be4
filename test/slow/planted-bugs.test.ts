import { expect, test } from "vitest";
import { BUGS } from "../sim/bugs.ts";
import { runHistory } from "../sim/history.ts";
import { loadProduct } from "../sim/product.ts";
import { WARM_BUGS } from "../sim/warm-bugs.ts";

const MAX_HISTORIES = 1500;

test.for([...BUGS, ...WARM_BUGS])("the $promise checker catches it when $name", async (bug) => {
  const product = await loadProduct(bug);
  const { firstSeed = 1 } = bug;
  let caught;
  for (let seed = firstSeed; seed < firstSeed + MAX_HISTORIES && caught !== bug.promise; seed++) {
    caught = (await runHistory(product, seed, bug)).violation?.promise;
  }
  expect(caught).toBe(bug.promise);
});
