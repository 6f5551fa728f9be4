import { execFileSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startGitOrigin } from "../../local/git-origin.ts";
import { runProgram } from "../slow/kit/support.ts";

const COMMIT_COMMAND = "git -c user.name=Test -c user.email=test@example.invalid commit -q --allow-empty -m";

test("an existing repository is served with its history, and nothing changes it", async () => {
  const directory = await mkdtemp(join(tmpdir(), "substrate-origin-"));
  onTestFinished(() => rm(directory, { recursive: true }));
  const runShell = (script) => runProgram(directory, "sh", "-ec", script);
  await runShell(`git init -qb trunk 'my app'; cd 'my app'; echo one > a; git add a; ${COMMIT_COMMAND} one; git tag v1
    ${COMMIT_COMMAND} two; git branch side; echo uncommitted > a; git clone -q --bare --no-local . ../bare`);
  const snapshotFiles = () =>
    execFileSync("find", ["my app", "-printf", "%p %s %n %T@ %C@\\n"], { cwd: directory });
  const before = snapshotFiles().toString();

  const git = await startGitOrigin({
    "acme/app": join(directory, "my app"),
    "acme/bare": join(directory, "bare"),
  });
  onTestFinished(git.stop);
  await git.commit("acme/app", { b: "added\n" });
  expect(
    await runShell(`git clone -q ${git.url}/acme/app copy; cd copy; cat a b; git log --format=%s origin/side; git tag
      ${COMMIT_COMMAND} pushed; git push -q; git ls-remote ${git.url}/acme/bare | wc -l`),
  ).toBe("one\nadded\ntwo\none\nv1\n4\n");
  expect(await git.git("acme/app", "log", "-1", "--format=%s", "trunk")).toBe("pushed");
  expect(snapshotFiles().toString()).toBe(before);
  await expect(startGitOrigin({ "acme/app": join(directory, "typo") })).rejects.toThrow(
    "typo' does not exist",
  );
});
