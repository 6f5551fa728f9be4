import * as v from "valibot";
import { describe, expect, it } from "vitest";
import { DISPATCHER, FRACTALBOT, SELF_CHECK } from "../../../src/config/consumers.ts";
import { getSettings } from "../../../src/config/settings.ts";
import { recipeSchema, SUBSTRATE_RECIPE_KEYS } from "../../../src/contract/index.ts";
import { requirePermitted, selectPool } from "../../../src/facade/policy.ts";

describe("pool policy", () => {
  it.each([
    [DISPATCHER, [], "lean"],
    [DISPATCHER, ["js-install", "browser-fetch"], "browser"],
    [DISPATCHER, ["model-api"], "agent"],
    [DISPATCHER, ["browser-fetch", "python-install"], "agent"],
    [DISPATCHER, ["model-api", "browser-fetch"], "browser"],
    [FRACTALBOT, ["browser-fetch"], "task"],
    [SELF_CHECK, [], "lean"],
  ])("case %#", (config, profiles, pool) => expect(selectPool(config, { version: 1, profiles })).toBe(pool));

  it("reads no undeclared key of a recipe", () => {
    const read = [];
    const recipe = new Proxy(
      { version: 1, pool: "agent", image: "task" },
      {
        get(target, key) {
          read.push(key);
          return target[key];
        },
      },
    );
    expect(selectPool(DISPATCHER, recipe)).toBe("lean");
    expect(read).toEqual(SUBSTRATE_RECIPE_KEYS);
  });

  it("never receives an undeclared key", () => {
    expect(v.parse(recipeSchema, { version: 1, pool: "agent", repo: { owner: "a", name: "b" } })).toEqual({
      version: 1,
      repo: { owner: "a", name: "b" },
    });
  });
});

it("a consumer cannot select a profile outside its config", () => {
  const recipe = { version: 1, repo: { owner: "a", name: "b" }, profiles: ["js-install"] };
  expect(() => requirePermitted(SELF_CHECK, recipe, {})).toThrow(
    "recipe.profiles has js-install, which self-check may not select",
  );
});

describe("settings", () => {
  const read = (vars) => getSettings({ TICKET_SECRET: "s".repeat(32), ...vars });

  it("have the stated defaults", () => {
    expect(read({ POOL_CAPS: " " })).toMatchObject({
      caps: { lean: 6, browser: 3, agent: 3, task: 4 },
      ceiling: 16,
      ticketTtlMs: 600_000,
      idleLimitMs: 600_000,
      execTimeoutMs: 600_000,
      problems: [],
    });
  });

  it.each(['{"lean":2}', '\ufeff { " Lean": "2" }\r\n', { lean: 2 }])(
    "take partial caps written as %j",
    (POOL_CAPS) => {
      expect(read({ POOL_CAPS })).toMatchObject({ caps: { lean: 2, task: 4 }, problems: [] });
    },
  );

  it.each([
    [{ POOL_CAPS: "{lean:2}" }, "POOL_CAPS must be valid JSON"],
    [{ POOL_CAPS: "[1]" }, "POOL_CAPS must be a JSON object"],
    [{ POOL_CAPS: '{"leen":2}' }, "POOL_CAPS.leen must be one of"],
    [{ POOL_CAPS: '{"lean":1.5}' }, "POOL_CAPS.lean must be a whole number"],
    [{ POOL_CAPS: '{"lean":7}' }, "adds up to 17"],
    [{ CONTAINERS_CEILING: "1,000" }, "CONTAINERS_CEILING must be a number"],
    [{ IDLE_LIMIT_MS: "10m" }, "IDLE_LIMIT_MS must be a number"],
    [{ EXECUTION_BUDGET_USD: "lots" }, "EXECUTION_BUDGET_USD must be a number"],
    [{ TICKET_SECRET: undefined }, "TICKET_SECRET is required"],
    [{ TICKET_SECRET: "hunter2" }, "TICKET_SECRET must be at least 32 characters"],
  ])("name what is wrong with %j", (vars, problem) => {
    expect(read(vars).problems).toEqual([expect.stringContaining(problem)]);
  });
});
