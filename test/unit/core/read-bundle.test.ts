import { execFileSync } from "node:child_process";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readBundle } from "../../../containers/file-server/read.ts";

test("a bundle has each file up to its listed length, and omits what is no longer a regular file", () => {
  using directory = mkdtempDisposableSync(join(tmpdir(), "bundle-"));
  for (const [name, text] of Object.entries({ grown: "abcdef", shrunk: "g", empty: "" }))
    writeFileSync(join(directory.path, name), text);
  execFileSync("mkfifo", [join(directory.path, "fifo")]);
  const names = ["grown", "missing", "fifo", ".", "empty", "shrunk"];
  const { length, fileLengths, chunks } = readBundle({
    files: names.map((name) => ({ path: join(directory.path, name), length: 3 })),
  });
  expect([length, fileLengths, String(Buffer.concat(chunks))]).toEqual([
    4,
    [3, null, null, null, 0, 1],
    "abcg",
  ]);
});
