import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { expect, test } from "vitest";
import { createSandbox } from "../e2e/egress/harness.ts";
import { expectOk, expectRefusal, REFUSE } from "../support/world.ts";
import { COMMIT, createRecipe, createRepoRef, useGitHub } from "./checkout-harness.ts";

const github = useGitHub();
const ensureSandbox = ({ facade, key }, recipe) => facade.ensureSandbox(key, recipe, REFUSE);

/** Returns the id of the first commit. */
async function createSha256Repo(name) {
  await github.git.git("", "init", "--object-format=sha256", "--initial-branch=main", `acme/${name}`);
  const commit = await github.git.commit(`acme/${name}`, { ".gitignore": "cache\n", file: "1" });
  expect(commit).toHaveLength(64);
  return commit;
}

async function createTemplate(recipe) {
  await using sandbox = createSandbox(github.stack, recipe);
  await sandbox.run("echo warm > cache; touch .git/marker");
  const template = randomUUID();
  expectOk(await sandbox.facade.saveTemplate(sandbox.key, template));
  return template;
}

test.each([
  ["full", {}],
  ["shallow", { ref: "main", depth: 1 }],
])("a %s checkout of a SHA-256 repository is pinned to its first commit", async (name, options) => {
  const commit = await createSha256Repo(name);
  const recipe = createRecipe(name, options);
  await using sandbox = createSandbox(github.stack, recipe);
  expect(expectOk(await ensureSandbox(sandbox, recipe)).commit).toBe(commit);
  await github.git.commit(`acme/${name}`, { file: "2" });
  await sandbox.facade.abort(sandbox.key);
  expect(await sandbox.run("git rev-parse HEAD; git branch --show-current")).toBe(`${commit}\nmain`);
});

test("depth accepts a 64-digit commit, and refuses a missing ref", async () => {
  const commit = await createSha256Repo("depth");
  await github.git.commit("acme/depth", { file: "2" });
  await using sandbox = createSandbox(github.stack, createRecipe("depth", { ref: commit, depth: 1 }));
  expect(await sandbox.run("git log --all --format=%H")).toBe(commit);
  for (const ref of ["missing", "1".repeat(64)]) {
    const refusal = expectRefusal(await ensureSandbox(sandbox, createRecipe("depth", { ref, depth: 1 })));
    expect(refusal.reason).toContain(`recipe.repo.ref ${ref} does not exist`);
  }
});

test("every alias of a ref names the same workspace", async () => {
  const commit = await createSha256Repo("alias");
  await github.git.git("acme/alias", "tag", "--message=One", "v1");
  await using sandbox = createSandbox(github.stack);
  const runAt = (ref, command) => sandbox.run(command, { recipe: createRecipe("alias", { ref }) });
  await runAt("v1", "echo detached > note");
  for (const ref of [commit, commit.slice(0, 50), "refs/tags/v1"])
    expect(await runAt(ref, "cat note"), ref).toBe("detached");
  await runAt("main", "echo branch > note");
  expect(await runAt(undefined, "cat note")).toBe("branch");
});

test("a template's repository and submodule are reused for a newer commit, and can push", async () => {
  await createSha256Repo("app");
  await createSha256Repo("lib");
  await github.commitSubmodules("acme/app", [["lib", "../lib", "acme/lib"]]);
  const recipe = createRecipe("app", {}, { extraRepos: [createRepoRef("lib")], profiles: ["repo-write"] });
  const template = await createTemplate(recipe);
  await github.git.commit("acme/lib", { file: "2" });
  await github.commitSubmodules("acme/app", [["lib", "../lib", "acme/lib"]]);
  await using sandbox = createSandbox(github.stack, { ...recipe, template });
  expect(expectOk(await ensureSandbox(sandbox, { ...recipe, template }))).toMatchObject({
    source: "template",
    commit: await github.git.git("acme/app", "rev-parse", "HEAD"),
  });
  expect(await sandbox.run("cat cache lib/file .git/marker; git status --short")).toBe("warm\n2");
  const commit = await sandbox.run(`${COMMIT} --allow-empty -m more; git rev-parse HEAD`);
  await sandbox.run("git push -q origin HEAD:refs/heads/fix", { attested: [`refs/heads/fix@${commit}`] });
  expect(await github.git.git("acme/app", "rev-parse", "fix")).toBe(commit);
});

test("a template from before the repository was converted to SHA-256 keeps its ignored files", async () => {
  await github.git.commit("acme/converted", { ".gitignore": "cache\n", removed: "" });
  const template = await createTemplate(createRecipe("converted"));
  await rm(await github.git.git("acme/converted", "rev-parse", "--show-toplevel"), { recursive: true });
  const commit = await createSha256Repo("converted");
  await using sandbox = createSandbox(github.stack, createRecipe("converted", {}, { template }));
  expect(await sandbox.run("git rev-parse HEAD; ls")).toBe(`${commit}\ncache\nfile`);
});
