import { expect, test } from "vitest";
import { MASK } from "../../../src/contract/commands.ts";
import { createJobMasker, maskSecrets } from "../../../src/runtime/secret-masker.ts";

function maskChunks(secrets: string[], chunks: Buffer[]): string {
  const masker = createJobMasker(secrets);
  return Buffer.concat([...chunks.map((chunk) => masker.push(chunk)), masker.end()]).toString();
}

test.each([
  ["a secret", ["sesame"], "open sesame, sesame", "open #, #"],
  ["a partial match", ["aab"], "aaaab aa", "aa# aa"],
  ["the longer of two", ["abc", "abcdef"], "abcdef abcde abc", "# #de #"],
  ["one inside a partial match", ["abcd", "bc"], "abcx abc", "a#x a#"],
  ["adjacent secrets", ["aba"], "abaaba", "##"],
  ["characters of several bytes", ["clé🔑"], "é clé🔑 clé", "é # clé"],
  ["the first of two that overlap", ["abc", "bcde"], "abcde bcde", "#de #"],
  ["nothing for an empty secret", [""], "abc", "abc"],
  ["nothing without secrets", [], "abc", "abc"],
  ["a pattern's characters", ["a.*(b"], "a.*(b axx(b", "# axx(b"],
  [
    "only a whole long secret",
    [`${"a".repeat(70)}b`],
    `${"a".repeat(72)}b ${"a".repeat(70)}c`,
    `aa# ${"a".repeat(70)}c`,
  ],
  ["lines, as a terminal ends them too", ["a\nb"], "a\nb a\r\nb", "# #"],
  ["lines, as ps joins them", ["a\nb"], "a b a", "# a"],
  ["each line but a short one", ["{\r\n  abcd\r\nefgh\n"], "efgh { abcd", "# { #"],
])("masks %s at any chunk boundaries, and in a whole string", (_, secrets, text, expected) => {
  expect(maskSecrets(text, secrets)).toBe(expected.replaceAll("#", MASK));
  const bytes = Buffer.from(text);
  for (let first = 0; first <= bytes.length; first++) {
    for (let second = first; second <= bytes.length; second++) {
      const chunks = [bytes.subarray(0, first), bytes.subarray(first, second), bytes.subarray(second)];
      expect(maskChunks(secrets, chunks), `split at ${first} and ${second}`).toBe(
        expected.replaceAll("#", MASK),
      );
    }
  }
});

test("buffers only a suffix that may be the start of a secret", () => {
  const masker = createJobMasker(["sesame"]);
  expect(masker.push(Buffer.from(">>> ")).toString()).toBe(">>> ");
  expect(masker.push(Buffer.from("a ses")).toString()).toBe("a ");
  expect(masker.push(Buffer.from("sion")).toString()).toBe("session");
});

test("masks a secret that is too long for a regular expression", () => {
  const secret = "0123456789".repeat(13_000);
  expect(maskSecrets(`<${secret}>`, [secret])).toBe(`<${MASK}>`);
});

test("passes bytes that are not text unchanged", () => {
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  expect(createJobMasker(["sesame"]).push(bytes)).toEqual(bytes);
});
