import { execFileSync } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startStack } from "../../../local/testing.ts";

test("a state directory that holds the user's files ignores only the stack's in git", async () => {
  const stateDir = await mkdtemp("/var/tmp/substrate-state-");
  onTestFinished(() => rm(stateDir, { recursive: true }));
  const runGit = (...args) => execFileSync("git", args, { cwd: stateDir, encoding: "utf8" });
  runGit("init", "--quiet");
  for (const [name, text] of Object.entries({ ".gitignore": "*.log", "app.log": "", "app.ts": "" }))
    await writeFile(join(stateDir, name), text);
  const stack = await startStack({ stateDir });
  onTestFinished(stack.stop);
  await stack.facade("dispatcher").poolStatus();
  expect(runGit("status", "--short")).toBe("?? .gitignore\n?? app.ts\n");
});
