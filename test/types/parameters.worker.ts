// Checked only by the compiler: a parameter that contains a recipe must declare `getRecipe`, under any name.
import * as v from "valibot";
import { defineParameter } from "../../src/contract/parameters.ts";
import { recipeSchema } from "../../src/contract/schemas.ts";

const define = defineParameter<[value: unknown]>();
const nestedSchema = v.object({ steps: v.array(v.object({ workspace: v.optional(recipeSchema) })) });

define("workspace", recipeSchema, { getRecipe: (value) => value });
define("steps", v.object({ names: v.array(v.string()) }));
// @ts-expect-error: a recipe without getRecipe
define("workspace", recipeSchema);
// @ts-expect-error: a nested, optional recipe without getRecipe
define("plan", nestedSchema);
