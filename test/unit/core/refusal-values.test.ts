import { expect, test } from "vitest";
import { execInputSchema } from "../../../src/contract/job-schemas.ts";
import { parseField } from "../../../src/contract/schemas.ts";

const INPUT = { recipe: { version: 1 }, command: "true", idempotencyKey: "one", logPath: "run.log" };

const getReason = (overrides) => parseField("input", execInputSchema, { ...INPUT, ...overrides }).reason;

test.for([
  [{ timeoutMs: 0 }, /^input.timeoutMs .*; got 0$/],
  [{ user: "admin" }, /^input.user .*; got "admin"$/],
  [{ concurrent: [] }, /^input.concurrent .*; got a value of type array$/],
  [{ logPath: "../run.log" }, /^input.logPath .*; got "..\/run.log"$/],
])("the refusal of %j names the field and the value", ([overrides, expected]) => {
  expect(getReason(overrides)).toMatch(expected);
});

test.for([
  { command: "90210\0" },
  { secretEnv: { PIN: 90210 } },
  { env: { PIN: "90210\0" } },
  { env: "PIN=90210" },
  { stdin: 90210 },
  { recipe: { version: 1, targets: ["https://user:90210@app.example.com/"] } },
])("the refusal of %j omits the value", (overrides) => {
  expect(getReason(overrides)).toMatch(/^input\./);
  expect(getReason(overrides)).not.toContain("90210");
});
