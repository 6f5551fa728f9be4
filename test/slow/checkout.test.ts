import { beforeAll, describe, expect, test } from "vitest";
import { createSandbox } from "../e2e/egress/harness.ts";
import { expectOk, expectRefusal, REFUSE } from "../support/world.ts";
import { COMMIT, createRecipe, createRepoRef, LFS, useGitHub } from "./checkout-harness.ts";

const github = useGitHub();
const LIST_FILES = "find . -name .git -prune -o -type f -printf '%P\\n' | LC_ALL=C sort | paste -sd ,";
const openSandbox = (recipe) => createSandbox(github.stack, recipe);
const ensureSandbox = (box, recipe) => box.facade.ensureSandbox(box.key, recipe, REFUSE);
const commits = [];

beforeAll(async () => {
  const tree = {
    "top.txt": "",
    "apps/a.txt": "",
    "apps/web/w.txt": "",
    "apps/api/i.txt": "api",
    'o "d*/x': "",
  };
  for (const n of [0, 1, 2, 3])
    commits.push(await github.git.commit("acme/app", { ...tree, "top.txt": `${n}` }));
  await github.git.git("acme/app", "branch", "side", commits[2]);
  await github.git.git("acme/app", "tag", "side", commits[0]);
  await github.git.git("acme/app", "tag", "--message=One", "v1", commits[1]);
  await github.git.git("acme/app", "update-ref", "refs/pull/7/head", commits[2]);
  await github.git.commit("acme/lib", {
    ...LFS,
    "lib.txt": "lib",
    "lib.bin": github.storeLfsObject("the library's"),
  });
});

describe("depth", () => {
  test("bounds the history of a branch, a tag, a commit or a pull request", async () => {
    await using box = openSandbox();
    const state = "git rev-parse HEAD; git rev-list --count --all; git branch --show-current; git tag";
    for (const [ref, depth, expected] of [
      [undefined, 1, [commits[3], 1, "main"]],
      ["side", 1, [commits[2], 1, "side"]],
      ["v1", 1, [commits[1], 1, "v1"]],
      ["refs/pull/7/head", 1, [commits[2], 1]],
      [commits[3], 2, [commits[3], 2]],
    ])
      expect(await box.run(state, { recipe: createRecipe("app", { ref, depth }) }), ref).toBe(
        expected.join("\n"),
      );
    const short = createRecipe("app", { ref: commits[0].slice(0, 8), depth: 1 });
    expect(expectRefusal(await ensureSandbox(box, short)).reason).toContain(
      "with depth, a commit needs all 40 digits",
    );
    expect(await box.getDenials()).toEqual([]);
  });

  test("keeps its pinned commit when the branch moves on, and can deepen and push", async () => {
    await github.git.commit("acme/moving", { a: "0" });
    const pinned = await github.git.commit("acme/moving", { a: "1", "in/b": "b", "out/c": "c" });
    const recipe = createRecipe("moving", { depth: 1, sparse: ["in"] }, { profiles: ["repo-write"] });
    await using box = openSandbox(recipe);
    await box.run("touch unsaved");
    await github.git.commit("acme/moving", { a: "2" });
    await box.facade.abort(box.key);
    expect(await box.run("git log --format=%H; git status -sb")).toBe(`${pinned}\n## main...origin/main`);
    const newCommit = await box.run(`echo more >> in/b; ${COMMIT} -am more; git rev-parse HEAD`);
    await box.run("git push -q origin HEAD:refs/heads/fix", { attested: true });
    expect(await github.git.git("acme/moving", "rev-parse", "fix")).toBe(newCommit);
    expect(await github.git.git("acme/moving", "show", "fix:out/c")).toBe("c");
    expect(await box.run("git rev-parse origin/fix")).toBe(newCommit);
    expect(await box.run("git fetch -q --unshallow; git rev-list --count origin/main")).toBe("3");
  });
});

describe("sparse", () => {
  test("fetches only its directories, and the rest when git needs it", async () => {
    await using box = openSandbox(createRecipe("app", { sparse: ["apps/web", 'o "d*'] }));
    expect(await box.run(`${LIST_FILES}; git status --short`)).toBe(
      'apps/a.txt,apps/web/w.txt,o "d*/x,top.txt',
    );
    expect(await box.run("git rev-list --objects --missing=print HEAD^{tree} | grep -c '^?'")).toBe("1");
    expect(await box.run("git show HEAD:apps/api/i.txt")).toBe("api");
  });

  test("names one workspace however its directories are typed, and another with other bounds", async () => {
    await using box = openSandbox();
    const getGeneration = async (bounds) =>
      expectOk(await ensureSandbox(box, createRecipe("app", bounds))).generation;
    await box.run("touch mine", { recipe: createRecipe("app", { sparse: ["apps/api", "apps/web"] }) });
    const aliases = [" ./apps//web/\r\n", "/apps/api", "apps/web", "apps/web/deeper"];
    expect(await getGeneration({ ref: "main", sparse: aliases })).toBe(1);
    expect(await getGeneration({ ref: "main", sparse: aliases, depth: 1 })).toBe(2);
    expect(await getGeneration({ ref: "refs/heads/main" })).toBe(3);
    expect(await box.run("ls mine", { recipe: createRecipe("app", { sparse: aliases }) })).toBe("mine");
  });

  test("refuses a directory that the commit lacks", async () => {
    await using box = openSandbox();
    expect(
      expectRefusal(await ensureSandbox(box, createRecipe("app", { sparse: ["apps/Web"] }))),
    ).toMatchObject({
      kind: "recipe-rejected",
      reason: "recipe.repo.sparse has apps/Web, which is not a directory of that commit",
    });
  });
});

describe("submodules", () => {
  test("are checked out for any form of a listed URL, and the others are reported", async () => {
    const urls = [
      "ssh://git@github.com/acme/lib.git",
      "ssh://git@ssh.github.com:443/acme/lib",
      "git@github.com:acme/lib.git",
      "org-1@GitHub.com:/Acme/Lib/",
      "git://github.com/acme/lib",
      "http://someone@www.github.com/acme/lib.git/",
      "../../acme/lib.git",
    ];
    await github.commitSubmodules("acme/parent", [
      ...urls.map((url, n) => [`m ${n}`, url, "acme/lib"]),
      ["vendor/other", "https://name:password@github.com/acme/lib-two.git", "acme/lib"],
    ]);
    const recipe = createRecipe("parent", {}, { extraRepos: [createRepoRef("lib")] });
    await using box = openSandbox(recipe);
    expect(expectOk(await ensureSandbox(box, recipe)).skippedSubmodules).toEqual([
      { path: "vendor/other", repo: "github.com/acme/lib-two" },
    ]);
    expect(await box.run("cat m*/lib.txt; ls -A vendor/other; git status --short")).toBe("lib".repeat(7));
    expect(await box.getDenials()).toEqual([]);
  });

  test("nest, take the depth, and are left out with the directory that holds them", async () => {
    await github.commitSubmodules("acme/middle", [
      ["lib", "../lib", "acme/lib"],
      ["no", "../unlisted", "acme/lib"],
    ]);
    await github.commitSubmodules("acme/outer", [
      ["in/middle", "../middle", "acme/middle"],
      ["out/lib", "../lib", "acme/lib"],
      ["out/no", "../unlisted", "acme/lib"],
    ]);
    const recipe = createRecipe(
      "outer",
      { depth: 1, sparse: ["in"] },
      { extraRepos: [createRepoRef("middle"), createRepoRef("lib")] },
    );
    await using box = openSandbox(recipe);
    expect(expectOk(await ensureSandbox(box, recipe)).skippedSubmodules).toEqual([
      { path: "in/middle/no", repo: "github.com/acme/unlisted" },
    ]);
    expect(await box.run("ls; cd in/middle; git rev-list --count HEAD; cat lib/lib.txt")).toBe("in\n1\nlib");
  });
});

describe("lfs", () => {
  test("gives content in submodules too, and downloads nothing that sparse leaves out", async () => {
    const files = {
      "in/a.bin": github.storeLfsObject("inside"),
      "out/b.bin": github.storeLfsObject("outside"),
    };
    await github.git.commit("acme/media", { ...LFS, ...files });
    await github.commitSubmodules("acme/media", [["lib", "../lib", "acme/lib"]]);
    await using box = openSandbox(
      createRecipe("media", { sparse: ["in"] }, { lfs: true, extraRepos: [createRepoRef("lib")] }),
    );
    expect(await box.run("cat in/a.bin lib/lib.bin; git status --short")).toBe("insidethe library's");
    expect(github.listDownloads().sort()).toEqual(["inside", "the library's"]);
  });

  test("leaves an empty repository an empty clone, bounded or not", async () => {
    await github.git.commit("acme/empty", {});
    await github.git.git("acme/empty", "update-ref", "-d", "refs/heads/main");
    await using box = openSandbox();
    for (const bounds of [{}, { depth: 1, sparse: ["src"] }]) {
      const recipe = createRecipe("empty", bounds, { lfs: true });
      expect(await box.run("ls -A; git remote", { recipe })).toBe(".git\norigin");
    }
  });
});

describe("a renamed repository", () => {
  test("is refused permanently, with its new name", async () => {
    await using box = openSandbox();
    for (const bounds of [{}, { ref: "main", depth: 1 }, { ref: commits[0], depth: 1 }])
      expect(expectRefusal(await ensureSandbox(box, createRecipe("old-app", bounds)))).toEqual({
        kind: "recipe-rejected",
        code: "not-found",
        reason: "recipe.repo acme/old-app has moved to acme/app; use that name",
      });
  });

  test("is named when a new ref is looked up, and followed if the recipe lists it", async () => {
    await using box = openSandbox(createRecipe("old-app", {}, { extraRepos: [createRepoRef("app")] }));
    expect(await box.run("cat top.txt")).toBe("3");
    expect(expectRefusal(await ensureSandbox(box, createRecipe("old-app", { ref: "v1" }))).reason).toContain(
      "has moved to acme/app",
    );
  });

  test("is named when it is a submodule", async () => {
    await github.commitSubmodules("acme/stale", [["lib", "../old-lib", "acme/lib"]]);
    await using box = openSandbox();
    const createRecipeWithRepos = (...names) =>
      createRecipe("stale", {}, { extraRepos: names.map((name) => createRepoRef(name)) });
    expect(expectRefusal(await ensureSandbox(box, createRecipeWithRepos("old-lib"))).reason).toBe(
      "the submodule acme/old-lib has moved to acme/lib; add that name to recipe.extraRepos",
    );
    expect(await box.run("cat lib/lib.txt", { recipe: createRecipeWithRepos("old-lib", "lib") })).toBe("lib");
  });
});
