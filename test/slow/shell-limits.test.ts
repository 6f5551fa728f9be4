import { expect, it } from "vitest";
import { LIMITS } from "../../src/contract/index.ts";
import { findIrreversibleRule } from "../../src/egress/shell/irreversible.ts";

it.each(["git ", "env git -C ", "$(", "'", "\\", "<<a ", "<<a\n", "`", "${", "sh|", "a@", "-c", "x="])(
  "parses a maximum-length command of repeated %j",
  (unit) => {
    const repeated = unit.repeat(Math.floor(LIMITS.commandChars / unit.length));
    expect(findIrreversibleRule(`sh ${repeated}`)).toBeUndefined();
    expect(findIrreversibleRule(`${repeated}`)).toBeUndefined();
  },
);

it("reads all of a maximum-length stdin", () => {
  const stdin = `${"a long line\n".padStart(1000).repeat(LIMITS.stdinBytes / 1001)}git push`;
  expect(findIrreversibleRule("bash", stdin)).toBe("git push");
});
