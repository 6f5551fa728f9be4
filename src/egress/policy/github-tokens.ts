import { createAppAuth } from "@octokit/auth-app";
import * as v from "valibot";
import { MINUTE_MS } from "../../runtime/time.ts";
import type { Mint, Minted, MintRequest } from "./credentials.ts";

export type Permissions = Readonly<Record<string, "read" | "write">>;

/** How long a lookup is cached: whether a repository is public, or that it lacks the App. */
const LOOKUP_TTL_MS = 2 * MINUTE_MS;

const installationSchema = v.object({
  id: v.number(),
  permissions: v.optional(v.record(v.string(), v.string())),
});
const publicRepoSchema = v.object({ private: v.literal(false) });

function fetchRepoResource(path: string, token: string, signal: AbortSignal): Promise<Response> {
  return fetch(`https://api.github.com/repos/${path}`, {
    headers: {
      accept: "application/vnd.github+json",
      authorization: `Bearer ${token}`,
      "user-agent": "substrate",
    },
    redirect: "manual",
    signal,
  });
}

/** Mints installation tokens for one repository, with those `requested` permissions that the installation has. */
export function createAppTokenMint(requested: Permissions): Mint {
  return async ({ env, secret = "", repo = "", signal }) => {
    const auth = createAppAuth({ appId: String(env.GITHUB_APP_ID).trim(), privateKey: secret });
    const response = await fetchRepoResource(
      `${repo}/installation`,
      (await auth({ type: "app" })).token,
      signal,
    );
    const body = await response.text();
    if (response.status === 404 || response.status === 301)
      return { token: undefined, expiresAt: Date.now() + LOOKUP_TTL_MS };
    if (!response.ok)
      throw Object.assign(
        new Error(`the lookup of the App's installation on ${repo} returned status ${response.status}`),
        { status: response.status },
      );
    const { id, permissions: installed = requested } = v.parse(installationSchema, JSON.parse(body));
    const granted = Object.entries(requested).filter(([name, level]) =>
      [level, "write"].includes(installed[name] ?? ""),
    );
    const { token, expiresAt } = await auth({
      type: "installation",
      installationId: id,
      repositoryNames: repo.split("/").slice(1),
      // A token that names no permission gets all of the installation's.
      permissions: { metadata: "read", ...Object.fromEntries(granted) },
    });
    return { token, expiresAt: Date.parse(expiresAt) };
  };
}

/** Returns `secret` only if GitHub reports `repo` as public, whatever else the secret could read. */
export async function mintPublicToken({ secret = "", repo = "", signal }: MintRequest): Promise<Minted> {
  const response = await fetchRepoResource(repo, secret, signal)
    .then((response) => response.json())
    .catch(() => undefined);
  return {
    token: v.is(publicRepoSchema, response) ? secret : undefined,
    expiresAt: Date.now() + LOOKUP_TTL_MS,
  };
}
