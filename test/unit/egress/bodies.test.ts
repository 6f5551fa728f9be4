import * as fc from "fast-check";
import { expect, test } from "vitest";
import { EGRESS_LIMITS } from "../../../src/egress/limits.ts";
import { validateBody } from "../../../src/egress/policy/bodies.ts";
import { parseUnambiguous } from "../../../src/egress/policy/json.ts";

const validate = (kind, body) =>
  validateBody(kind, Buffer.from(typeof body === "string" ? body : JSON.stringify(body)));

test.each([
  ['{"operation":"download","objects":[{"oid":"a:\\"b","size":1}],"transfers":["basic"]}', true],
  ['{"operation":"upload"}', false],
  ['{"operation":"upload","operation":"download"}', false],
  ['{"operation":"download","Operation":"upload"}', false],
  ['[{"operation":"download"}]', false],
  ["", false],
])("the LFS batch %s passes: %s", (body, allowed) => {
  expect(validate("lfs-download", body).allowed).toBe(allowed);
});

test("a body of very many small values is refused", () => {
  const validateBatch = (length) =>
    validate("lfs-download", { operation: "download", objects: Array(length).fill(0) });
  expect([validateBatch(399_000).allowed, validateBatch(401_000).allowed]).toEqual([true, false]);
});

test("no JSON object with distinct keys is rejected as ambiguous", async () => {
  const property = fc.property(fc.dictionary(fc.string(), fc.jsonValue()), (value) => {
    expect(parseUnambiguous(Buffer.from(JSON.stringify(value, null, 1)))).toBeDefined();
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each([
  ["{ viewer { login } }", true],
  ['query A($a: In = {b: "}"}) { search(q: "mutation") { ...F } } fragment F on X { mutation }', true],
  ['# mutation\nquery { a(b: """ } mutation { """) }', true],
  ["mutation { a }", false],
  ["query { a } ,mutation B { b }", false],
  ['query { a(b: "#") } mutation { b }', false],
  ["query { a } # c\rmutation { b }", false],
  ['query { a(b: """\\\\""") } mutation { b(c: """""") }', false],
  ["subscription { a }", false],
  ["query { a", false],
  ["query { a } type T { a: Int }", false],
  ["", false],
])("the GraphQL document %j passes: %s", (query, allowed) => {
  expect(validate("graphql-query", { query }).allowed).toBe(allowed);
});

test("a GraphQL query of very many tokens or comments, or nested very deep, is refused", () => {
  const { queryTokens } = EGRESS_LIMITS;
  const documents = [
    `{${"a ".repeat(queryTokens - 2)}}`,
    `{${"a ".repeat(queryTokens)}}`,
    `{a}${"#\n".repeat(queryTokens + 1)}`,
    `{a(b:${"[".repeat(queryTokens / 2 - 10)}${"]".repeat(queryTokens / 2 - 10)})}`,
  ];
  const decisions = documents.map((query) => validate("graphql-query", { query }).allowed);
  expect(decisions).toEqual([true, false, false, false]);
});
