import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { runDemo } from "../../../cli/demo/demo.ts";
import { startGitOrigin } from "../../../local/testing.ts";

const runDemoCommand = (...args) => promisify(execFile)(process.execPath, ["cli/demo/main.ts", ...args]);

async function runDemoOnRepo(repo) {
  const git = await startGitOrigin({ "acme/notes": { "README.md": "No package here." } });
  onTestFinished(git.stop);
  const outputLines = [];
  const options = { repo, origins: { "github.com": git.url }, print: (text) => outputLines.push(text) };
  const error = await runDemo(options).catch((thrown) => thrown);
  return { error, output: outputLines.join("\n") };
}

test("the demo installs, tests, is denied, restores, forks and starts a second commit warm, offline", async () => {
  const { stdout } = await runDemoCommand();
  expect(stdout).toContain("added 1 package");
  expect(stdout.match(/pass: a link drops punctuation/g)).toHaveLength(3);
  expect(
    stdout.split("start a second commit warm").map((part) => part.includes("a link keeps numbers")),
  ).toEqual([false, true]);
  expect(stdout).toContain("Denial log: GET unlisted.example/");
  expect(stdout).toContain("Every step passed");
});

test("--repo takes a pasted URL, and a repository that is not a Node project", async () => {
  const { error, output } = await runDemoOnRepo(" https://github.com/acme/notes.git ");
  expect(error).toBeUndefined();
  expect(output).toContain("There is no package.json");
  expect(output).toContain("Every step passed");
});

test("a failed step ends the demo, with its cause", async () => {
  const { error, output } = await runDemoOnRepo("acme/missing");
  expect(error.message).toContain("did not finish");
  expect(output).toMatch(/✗.*acme\/missing.*\n.*does not exist/);
  expect(output).not.toContain("Install");
});

test("a --repo that names no repository exits 1", async () => {
  await expect(runDemoCommand("--repo", "acme")).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringContaining("OWNER/NAME"),
  });
});
