import type { SubstrateRecipe } from "../../contract/index.ts";
import { listRefs, resolveHead, type Send } from "./remote-refs.ts";

/** The full name of the recipe's branch, unless it has none or that is the repository's default. It sends the repository a request. */
export async function resolveWorkingBranch(
  send: Send,
  recipe: SubstrateRecipe,
  signal: AbortSignal,
): Promise<string | undefined> {
  const ref = recipe.repo?.ref;
  const refs = await listRefs(send, recipe, ["HEAD", ref], signal);
  const [branch, defaultBranch] = [ref, "HEAD"].map((name) => resolveHead(refs, name)?.branch);
  return branch && defaultBranch && branch !== defaultBranch ? `refs/heads/${branch}` : undefined;
}
