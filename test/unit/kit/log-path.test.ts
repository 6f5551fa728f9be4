import * as fc from "fast-check";
import { expect, test } from "vitest";
import { logPathOf } from "../../../src/client/index.ts";
import { logPathSchema, parseField } from "../../../src/contract/schemas.ts";
import { forAll } from "../../support/for-all.ts";

test.each(["build", "run/7: задача", ".", "a/", "x".repeat(508)])(
  "a key that makes a path keeps it: %#",
  (key) => expect(logPathOf(key)).toBe(`${key}.log`),
);

test("every key has a valid path of its own", async () => {
  const parts = fc.constantFrom("/", "//", "..", ".", "\n", "😀", "a", "x".repeat(300));
  const keys = fc.array(parts, { minLength: 1 }).map((segments) => segments.join(""));
  await forAll(
    fc.property(keys, keys, (firstKey, secondKey) => {
      expect(parseField("logPath", logPathSchema, logPathOf(firstKey)).ok).toBe(true);
      expect(logPathOf(firstKey) === logPathOf(secondKey)).toBe(firstKey === secondKey);
    }),
    100,
  );
});
