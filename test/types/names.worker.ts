// Checked by the compiler alone: a consumer's own names reach its recipes, and no other's do.
import { durable, type Steps, sandbox } from "substrate-sandboxes/client";
import type { RecipeOf, Substrate } from "substrate-sandboxes/contract";
import { defineConsumer, defineProfile } from "substrate-sandboxes/define";
import type { AppFacade, NotebookFacade } from "../../examples/policy/index.ts";

const repo = { host: "gitlab.acme.example", owner: "acme/platform", name: "app" } as const;
const input = { command: "true", idempotencyKey: "a", logPath: "a.log" };

export async function checkRecipeTypes(
  app: AppFacade,
  notebook: NotebookFacade,
  steps: Steps,
): Promise<unknown[]> {
  const recipe: RecipeOf<AppFacade> = { version: 1, repo, profiles: ["acme-api", "feature-flags"] };
  const explicitlyTyped: Substrate<"acme-api" | "feature-flags", "gitlab.acme.example"> = app;
  const plain: Substrate = notebook;
  const { profiles } = await app.suggestProfiles("key", recipe);
  return [
    app.execUnderGrant("key", { ...input, recipe: { ...recipe, profiles } }),
    durable(steps, "id").exec(sandbox(app, "key", recipe), "step", "true"),
    sandbox(explicitlyTyped, "key", { version: 1, repo, profiles: ["acme-api"] }),
    sandbox(plain, "key", { version: 1, profiles: ["python-install"] }),
    // @ts-expect-error: a misspelt profile
    app.execUnderGrant("key", { ...input, recipe: { version: 1, profiles: ["acme-apy"] } }),
    // @ts-expect-error: a host that the configuration lacks
    app.admissionAttempt("key", { version: 1, repo: { ...repo, host: "gitlab.com" } }),
    // @ts-expect-error: another consumer's profile
    sandbox(notebook, "key", { version: 1, profiles: ["acme-api"] }),
    // @ts-expect-error: a misspelt profile
    sandbox(app, "key", { version: 1, profiles: ["acme-apy"] }),
  ];
}

const docs = defineProfile({ name: "docs", rules: [{ allow: "GET docs.example.com/**" }] });
const config = { name: "a", profiles: [docs], enforcement: ["enforce"], pool: "lean" } as const;
defineConsumer({ ...config, poolByProfile: { docs: "browser" } });
// @ts-expect-error: a profile that the configuration lacks
defineConsumer({ ...config, poolByProfile: { dogs: "browser" } });

// As `wrangler types` writes a binding.
export function checkStubTypes(app: Service<typeof AppFacade>): unknown[] {
  return [
    app.admissionAttempt("key", { version: 1, repo, profiles: ["acme-api"] }),
    // @ts-expect-error: a misspelt profile
    app.admissionAttempt("key", { version: 1, repo, profiles: ["acme-apy"] }),
  ];
}
