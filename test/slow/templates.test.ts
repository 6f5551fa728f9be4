import { zstdDecompressSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { APP, expectOk, expectRefusal, REFUSE, SHELL, useWorld, waitUntil } from "../support/world.ts";

const world = useWorld();
const POPULATE = `mkdir cache; head -c 500000 /dev/urandom >cache/blob; echo warm >cache/note; echo mine >~/note
  echo edited >README.md; echo stray >untracked`;
const PRINT_STATE = "cat README.md cache/note ~/note 2>/dev/null; git status --porcelain; git rev-parse HEAD";

const createRecipe = (ref, overrides) => ({ ...APP, repo: { ...APP.repo, ref }, ...overrides });
const getSource = async (key, recipe) => expectOk(await world.api.ensureSandbox(key, recipe, REFUSE)).source;

async function createPopulatedKey() {
  const key = world.createKey();
  await world.runCommand(key, POPULATE, { recipe: APP });
  return key;
}

beforeAll(() => world.git.commit("acme/app", { ".gitignore": "cache/\n" }));

test("a new commit starts from a template, stores only a layer, and outlives the template and its key", async () => {
  const main = await createPopulatedKey();
  const { template } = expectOk(await world.api.saveTemplate(main, " app\n"));
  const first = await world.git.git("acme/app", "rev-parse", "HEAD");
  expect(template).toMatchObject({ name: "app", key: main, repo: "acme/app", commit: first });
  expect(expectOk(await world.api.listTemplates()).templates).toContainEqual(template);
  expectOk(await world.api.destroy(main));

  const commit = await world.git.commit("acme/app", { "README.md": "second\n" });
  const [key, recipe] = [world.createKey(), createRecipe("main", { template: "app" })];
  const { receipt, ensured } = await world.runCommand(key, PRINT_STATE, { recipe });
  expect(receipt.tail).toBe(`second\nwarm\nmine\n${commit}\n`);
  expect(ensured).toMatchObject({ source: "template", commit });
  expect(expectOk(await world.api.listCheckpoints(key)).checkpoints).toEqual([]);

  expect(await world.api.deleteTemplate("app")).toEqual({ ok: true, deleted: true });
  expect(await world.api.deleteTemplate("app")).toEqual({ ok: true, deleted: false });
  expectOk(await world.api.checkpoint(key, "final"));
  const [saved] = expectOk(await world.api.listCheckpoints(key)).checkpoints;
  expect(saved.layerBytes).toBeLessThan(100_000);
  expect(await world.runCommand(key, PRINT_STATE, { recipe })).toMatchObject({
    receipt: { tail: receipt.tail },
    ensured: { source: "checkpoint" },
  });

  expect(await world.listArchives(main)).toHaveLength(1);
  expectOk(await world.api.destroy(key));
  await waitUntil(() => world.listArchives(main)).toEqual([]);
});

test("a template is not used for another name, repository, version or consumer", async () => {
  expectOk(await world.api.saveTemplate(await createPopulatedKey(), "own"));
  const other = { version: 1, repo: { owner: "acme", name: "parent" }, template: "own" };
  for (const [recipe, source] of [
    [{ ...APP, template: "Own" }, "checkout"],
    [other, "checkout"],
    [{ ...SHELL, template: "own" }, "empty"],
    [{ ...APP, version: 2, template: "own" }, "checkout"],
  ]) {
    const key = world.createKey();
    const { receipt, ensured } = await world.runCommand(key, "cat cache/note ~/note 2>/dev/null", { recipe });
    expect([ensured.source, receipt.tail]).toEqual([source, ""]);
    await world.api.abort(key);
  }
  const otherConsumer = world.stack.facade("fractalbot");
  expect(await otherConsumer.listTemplates()).toEqual({ ok: true, templates: [] });
  expect(await otherConsumer.deleteTemplate("own")).toEqual({ ok: true, deleted: false });
  expect(await otherConsumer.ensureSandbox("key", { ...APP, template: "own" }, REFUSE)).toMatchObject({
    source: "checkout",
  });
  await otherConsumer.destroy("key");
});

test("a recipe that cannot read the repository gets nothing of its template", async () => {
  const recipe = { version: 1, repo: { owner: "acme", name: "Lib" }, template: "private" };
  const key = world.createKey();
  expectOk(await world.api.ensureSandbox(key, recipe, REFUSE));
  const { commit } = expectOk(await world.api.saveTemplate(key, "private")).template;
  world.git.requireToken("acme/Lib", "a-made-up-token");
  for (const ref of [undefined, commit]) {
    const reader = world.createKey();
    const refused = await world.api.ensureSandbox(
      reader,
      { ...recipe, repo: { ...recipe.repo, ref } },
      REFUSE,
    );
    expect(expectRefusal(refused).code).toBe("not-found");
    expect(expectRefusal(await world.api.readFile(reader, "README.md")).code).toBe("not-running");
  }
});

test("a stopped key replaces a template, whose earlier users and objects are unaffected until they go", async () => {
  const [first, second, user] = [world.createKey(), world.createKey(), world.createKey()];
  const recipe = { ...SHELL, template: "shell" };
  expect(expectRefusal(await world.api.saveTemplate(first, "shell"))).toMatchObject({ code: "not-found" });
  await world.runCommand(first, "echo one >note");
  expectOk(await world.api.saveTemplate(first, "shell"));
  expectOk(await world.api.checkpoint(first, "final"));
  const bootsBeforeReuse = await world.faults.getBootCount();
  expectOk(await world.api.saveTemplate(first, "shell"));
  expect(await world.faults.getBootCount()).toBe(bootsBeforeReuse);
  expectOk(await world.api.finish(first));
  expect(await getSource(user, recipe)).toBe("template");

  await world.runCommand(second, "echo two >note");
  expectOk(await world.api.checkpoint(second, "final"));
  const boots = await world.faults.getBootCount();
  expectOk(await world.api.saveTemplate(second, "shell"));
  expect(await world.faults.getBootCount()).toBe(boots + 1);
  expect(await world.runShell(user, "cat note", { recipe })).toBe("one\n");
  expect(await world.runShell(world.createKey(), "cat note", { recipe })).toBe("two\n");

  expect(await world.listArchives(first)).toHaveLength(1);
  await world.api.abort(user);
  await world.faults.forceCleanup(user);
  await waitUntil(() => world.listArchives(first)).toEqual([]);
});

test("a fork copies nothing, and a first call with another ref uses it as a template", async () => {
  const source = await createPopulatedKey();
  expectOk(await world.api.saveCheckpoint(source, "ready"));
  const [same, moved, foreign] = [world.createKey(), world.createKey(), world.createKey()];
  for (const key of [same, moved, foreign]) expectOk(await world.api.fork(source, "ready", key));
  expect(await world.listArchives(same)).toEqual([]);
  expectOk(await world.api.destroy(source));
  const commit = await world.git.commit("acme/app", { "README.md": "third\n" });
  await world.git.git("acme/app", "branch", "topic");

  expect(await world.runShell(same, "cat README.md untracked", { recipe: APP })).toBe("edited\nstray\n");
  expect(await world.runCommand(moved, PRINT_STATE, { recipe: createRecipe("topic") })).toMatchObject({
    receipt: { tail: `third\nwarm\nmine\n${commit}\n` },
    ensured: { source: "template" },
  });
  expect(await getSource(foreign, { version: 1, repo: { owner: "acme", name: "parent" } })).toBe("checkout");
  for (const key of [same, moved, foreign]) expectOk(await world.api.destroy(key));
  await waitUntil(() => world.listArchives(source)).toEqual([]);
});

test("a key that is used again, and destroyed again, keeps the archive that an earlier fork references", async () => {
  const [source, fork] = [world.createKey(), world.createKey()];
  await world.runCommand(source, "echo kept >note");
  expectOk(await world.api.saveCheckpoint(source, "ready"));
  expectOk(await world.api.fork(source, "ready", fork));
  expectOk(await world.api.destroy(source));
  await world.runCommand(source, "true");
  expectOk(await world.api.saveCheckpoint(source, "ready"));
  expectOk(await world.api.destroy(source));
  expect(await world.listArchives(source)).toHaveLength(1);
  expect(await world.runShell(fork, "cat note")).toBe("kept\n");
});

test("@latest forks the workspace that a stopped key used last, with no boot", async () => {
  const [source, fork, nestedFork] = [await createPopulatedKey(), world.createKey(), world.createKey()];
  await world.runCommand(source, "echo second workspace >note");
  expect(expectRefusal(await world.api.fork(source, "@latest", fork)).code).toBe("unsaved-changes");
  expectOk(await world.api.checkpoint(source, "final"));
  // The workspace that was saved first is now the one that was used last.
  expect(await getSource(source, APP)).toBe("checkpoint");
  expectOk(await world.api.checkpoint(source, "final"));

  const bootCount = await world.faults.getBootCount();
  expectOk(await world.api.fork(source, "@latest", fork));
  expectOk(await world.api.fork(source, "@latest", fork));
  expectOk(await world.api.fork(fork, "@latest", nestedFork));
  expect(await world.faults.getBootCount()).toBe(bootCount);
  expectOk(await world.api.destroy(source));
  for (const key of [fork, nestedFork])
    expect(await world.runShell(key, "cat README.md ~/note", { recipe: APP })).toBe("edited\nmine\n");
});

test("a save with a lower sequence keeps the template of a newer commit", async () => {
  const [older, newer, recipe] = [await createPopulatedKey(), world.createKey(), { ...APP, template: "ci" }];
  const commit = await world.git.commit("acme/app", { "README.md": "newer\n" });
  await world.runCommand(newer, "echo newer >~/note", { recipe: APP });
  const { template } = expectOk(await world.api.saveTemplate(newer, "ci", { sequence: 10 }));
  expect(template).toMatchObject({ key: newer, commit, sequence: 10 });

  const outcome = await world.api.saveTemplate(older, "ci", { sequence: 9 });
  expect(outcome).toEqual({ ok: true, superseded: true, template });
  expect(await world.runShell(world.createKey(), "cat ~/note", { recipe })).toBe("newer\n");
  expectOk(await world.api.destroy(older));
  await waitUntil(() => world.listArchives(older)).toEqual([]);
});

test.for(["running", "stopped"])(
  "a template of a %s key has no credential file or deleted file",
  async (status) => {
    const key = world.createKey();
    await world.runCommand(
      key,
      "head -c 500000 /dev/urandom >blob; echo kept-text >kept; echo deleted-token >secret",
    );
    expectOk(await world.api.saveCheckpoint(key, "first"));
    await world.runCommand(key, "rm secret; echo npm-token >~/.npmrc");
    if (status === "stopped") expectOk(await world.api.checkpoint(key, "final"));
    expect(expectOk(await world.api.saveTemplate(key, "clean")).omitted).toEqual(["/root/.npmrc"]);
    expect((await world.api.readFile(key, "/workspace/kept")).ok).toBe(status === "running");

    expectOk(await world.api.abort(key));
    expect(await world.runShell(key, "cat ~/.npmrc")).toBe("npm-token\n");
    expectOk(await world.api.destroy(key));
    await waitUntil(() => world.listArchives(key)).toHaveLength(1);
    const [name] = await world.listArchives(key);
    const archive = zstdDecompressSync(await world.faults.readObject(key, name));
    expect(["kept-text", "deleted-token", "npm-token"].filter((text) => archive.includes(text))).toEqual([
      "kept-text",
    ]);
    const recipe = { ...SHELL, template: "clean" };
    expect(await world.runShell(world.createKey(), "cat kept ~/.npmrc 2>/dev/null", { recipe })).toBe(
      "kept-text\n",
    );
    expectOk(await world.api.deleteTemplate("clean"));
  },
);
