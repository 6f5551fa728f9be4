import { expect, test } from "vitest";
import { createWorkspaceId } from "../../../src/actors/execution/workspace/workspace-id.ts";
import { parseField, recipeSchema } from "../../../src/contract/schemas.ts";

const repo = { owner: "acme", name: "app" };
const parseRecipe = (bounds, recipeFields = {}) =>
  parseField("recipe", recipeSchema, { version: 1, repo: { ...repo, ...bounds }, ...recipeFields });

test.each([
  [{ depth: 0 }, "depth must be a whole number from 1"],
  [{ depth: "1" }, "depth must be a whole number"],
  [{ sparse: "src" }, "sparse must be an array"],
  [{ sparse: [] }, "sparse must not be empty; omit it"],
  ...["", ".", "/", "../up", "a/../b", "a\nb"].map((path) => [
    { sparse: ["ok", path] },
    "sparse.1 must be a directory",
  ]),
  [{ sparse: ["é".repeat(128)] }, "sparse.0 must be at most 255 bytes"],
])("%j is refused", (bounds, reason) =>
  expect(parseRecipe(bounds).reason).toContain(`recipe.repo.${reason}`),
);

test("a template's name is trimmed, and must be one line", () => {
  expect(parseRecipe({}, { template: " Main\r\n" }).value.template).toBe("Main");
  for (const template of [" ", "a\nb", 1])
    expect(parseRecipe({}, { template }).field).toBe("recipe.template");
});

test("a recipe without depth or sparse has the workspace id that release 0.1.0 stored", () => {
  expect(createWorkspaceId(parseRecipe({ ref: "main" }, { template: "main" }).value)).toBe(
    '{"version":1,"repo":"acme/app","ref":"main"}',
  );
});
