import { exports } from "cloudflare:workers";
import { afterAll, describe, expect, it } from "vitest";

const api = exports.DispatcherFacade;
const repo = { owner: "acme", name: "app" };
const exec = (change, facade = api) =>
  facade.execUnderGrant("key", {
    recipe: { version: 1 },
    command: "true",
    idempotencyKey: "1",
    logPath: "log",
    ...change,
  });

afterAll(async () => {
  expect((await api.poolStatus()).pools.map(({ busy, queued }) => busy + queued)).toEqual([0, 0, 0, 0]);
});

describe("bad input is refused by name", () => {
  it.each([
    [null, "recipe must be an object"],
    [{}, "recipe.version is required"],
    [{ version: Number.NaN }, "recipe.version must be a number"],
    [{ version: 1, repo: { ...repo, owner: ".." } }, "recipe.repo.owner"],
    [{ version: 1, repo: { ...repo, name: "a/b" } }, "recipe.repo.name"],
    [{ version: 1, repo: { ...repo, ref: "--upload-pack=x" } }, "recipe.repo.ref"],
    [{ version: 1, repo: { ...repo, ref: "main:other" } }, "recipe.repo.ref"],
    [
      { version: 1, repo, enforcement: "enforced" },
      "recipe.enforcement must be one of legacy, report, enforce",
    ],
    [{ version: 1, repo: { ...repo, branch: "x" } }, "recipe.repo.branch is not a field; use ref"],
    [{ version: 1, repo: { ...repo, url: "x" } }, "recipe.repo.url is not a field"],
    [{ version: 1, repo, ref: "x" }, "recipe.ref is not a field; use repo.ref"],
    [{ version: 1, repo, depth: 1 }, "recipe.depth is not a field; use repo.depth"],
    [
      { version: 1, repo: { ...repo, "fetch-depth": 1 } },
      "recipe.repo.fetch-depth is not a field; use depth",
    ],
    [{ version: 1, repo, extra_repos: [] }, "recipe.extra_repos is not a field; use extraRepos"],
    [{ version: 1, repo, profiles: ["npm"] }, "recipe.profiles.0"],
    [{ version: 1, profiles: ["js-install"] }, "recipe.profiles"],
    [{ version: 1, repo, targets: ["app.example.com"] }, "recipe.targets"],
    [
      { version: 1, repo, profiles: ["browser-fetch"], targets: ["https://app.example.com"] },
      "recipe.targets.0 must be a DNS name",
    ],
  ])("recipe %j", async (recipe, reason) => {
    const refusal = {
      kind: "recipe-rejected",
      code: "invalid-input",
      reason: expect.stringContaining(reason),
    };
    expect(await api.ensureSandbox("key", recipe, { mode: "refuse" })).toEqual({ ok: false, refusal });
    expect(await exec({ recipe })).toEqual({ ok: false, refusal });
  });

  it.each([
    [{ logPath: "../x" }, "input.logPath"],
    [{ logPath: "/x" }, "input.logPath"],
    [{ command: "a\0b" }, "input.command"],
    [{ idempotencyKey: "" }, "input.idempotencyKey"],
    [{ timeoutMs: 0 }, "input.timeoutMs"],
    [{ timeout: 5 }, "input.timeout is not a field; use timeoutMs"],
    [{ timeoutMS: 5 }, "input.timeoutMS is not a field; use timeoutMs"],
    [{ profiles: [] }, "input.profiles is not a field; use recipe.profiles"],
    [{ timeoutMs: 13 * 3_600_000 }, "input.timeoutMs"],
    [{ env: { "A=B": "" } }, "input.env.A=B"],
    [{ env: { A: 1 } }, "input.env.A"],
  ])("input %j", async (change, field) => {
    expect((await exec(change)).refusal).toMatchObject({
      kind: "recipe-rejected",
      reason: expect.stringMatching(`^${field}\\b`),
    });
  });

  it("an attestation", async () => {
    expect((await exec({ approval: { taskId: "t" } })).refusal).toMatchObject({
      kind: "attestation-rejected",
      reason: "input.approval.ordinal is required",
    });
  });

  it.each(["", "k".repeat(257), "\ud800", 7])("key %j", async (key) => {
    expect((await api.readFile(key, "x")).refusal.reason).toMatch(/^key /);
  });

  it("what the consumer's config does not allow", async () => {
    const legacy = await exec(
      { recipe: { version: 1, repo, enforcement: " Legacy " } },
      exports.FractalbotFacade,
    );
    expect(legacy.refusal).toMatchObject({
      code: "not-permitted",
      reason: "recipe.enforcement is legacy, which fractalbot may not select",
    });
  });
});

it("an undeclared recipe key chooses no pool", async () => {
  expect(await api.admissionEnqueue("key", { version: 1, pool: "agent" })).toMatchObject({ pool: "lean" });
  await api.admissionRelease("key");
});
