import { readFile, rm } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { CHECKOUT_SCRIPT_PATH, PROGRAMS_DIR } from "../../containers/paths.ts";
import { createSandbox } from "../e2e/egress/harness.ts";
import { expectRefusal, REFUSE, useWorld } from "../support/world.ts";
import { createRecipe, useGitHub } from "./checkout-harness.ts";

const github = useGitHub();

test("a job cannot change the script that a later checkout in its container runs", async () => {
  await github.git.commit("acme/first", { name: "first" });
  await github.git.commit("acme/second", { name: "second" });
  await using sandbox = createSandbox(github.stack, createRecipe("first"));
  const changes = await sandbox.run(`touch /tmp/same-container; exec 2>/dev/null
    echo 'exit 7' > ${PROGRAMS_DIR}/checkout.sh || :
    script=${CHECKOUT_SCRIPT_PATH}
    for change in "echo 'exit 7' > $script" "rm $script" "chmod 0 $script" "mv $(dirname $script) /run/moved"; do
      if sh -c "$change"; then echo "$change"; fi
    done`);
  expect(changes).toBe("");
  const output = await sandbox.run(`cat name /tmp/same-container ${CHECKOUT_SCRIPT_PATH}`, {
    recipe: createRecipe("second"),
  });
  expect(output).toBe(`second${await readFile("containers/checkout.sh", "utf8")}`.trim());
});

test("a refusal does not depend on the words in a repository's name", async () => {
  await using sandbox = createSandbox(github.stack);
  const result = await sandbox.facade.ensureSandbox(sandbox.key, createRecipe("submodule-tools"), REFUSE);
  expect(expectRefusal(result)).toMatchObject({
    code: "not-found",
    reason: expect.stringContaining("acme/submodule-tools does not exist"),
  });
});

test("a pinned commit that the repository no longer has is refused as not found", async () => {
  const commit = await github.git.commit("acme/rewritten", { file: "1" });
  const recipe = createRecipe("rewritten");
  await using sandbox = createSandbox(github.stack, recipe);
  await sandbox.run("true");
  await sandbox.facade.abort(sandbox.key);
  await github.git.git("acme/rewritten", "commit", "--amend", "--message=Rewritten");
  await github.git.git("acme/rewritten", "reflog", "expire", "--expire=now", "--all");
  await github.git.git("acme/rewritten", "prune");
  expect(expectRefusal(await sandbox.facade.ensureSandbox(sandbox.key, recipe, REFUSE))).toMatchObject({
    code: "not-found",
    reason: expect.stringContaining(`${commit}, which acme/rewritten no longer has`),
  });
});

test("a transfer that fails is a temporary failure with git's message, and not a missing ref", async () => {
  await github.git.commit("acme/corrupt", { file: "1" });
  const blob = await github.git.git("acme/corrupt", "rev-parse", "HEAD:file");
  const gitDirectory = await github.git.git("acme/corrupt", "rev-parse", "--absolute-git-dir");
  await rm(`${gitDirectory}/objects/${blob.slice(0, 2)}/${blob.slice(2)}`);
  await using sandbox = createSandbox(github.stack);
  const recipe = createRecipe("corrupt", { ref: "main", depth: 1 });
  expect(expectRefusal(await sandbox.facade.ensureSandbox(sandbox.key, recipe, REFUSE))).toMatchObject({
    code: "checkout-failed",
    reason: expect.stringMatching(/exit code 128: .*fatal: /s),
  });
});

// Only root can give a sandbox a disk of its own.
describe.runIf(process.getuid() === 0)("on a 96 MiB disk", () => {
  const world = useWorld({ limits: { diskMib: 96 } });

  test("a checkout that has no disk space beside the old workspace gets a new container", async () => {
    const commit = await world.git.commit("acme/large", { large: Buffer.alloc(60 * 1024 * 1024, "x") });
    const key = world.createKey();
    await world.runShell(key, "head -c 60M /dev/zero > other");
    expect(await world.api.ensureSandbox(key, createRecipe("large"), REFUSE)).toMatchObject({
      commit,
      container: 2,
    });
  });
});
