import { afterAll, beforeAll } from "vitest";
import { startGitOrigin, startStack } from "../../local/testing.ts";
import { relayRequest, sendJson, sha256, startOrigins } from "../e2e/egress/harness.ts";

const LFS_HOST = "github-cloud.githubusercontent.com";

export const COMMIT = "git -c user.name=Test -c user.email=test@example.invalid commit -q";
export const LFS = { ".gitattributes": "*.bin filter=lfs -text\n" };

export const createRepoRef = (name, more = {}) => ({ owner: "acme", name, ...more });
export const createRecipe = (name, bounds = {}, more = {}) => ({
  version: 1,
  repo: createRepoRef(name, bounds),
  ...more,
});

/** A GitHub with LFS, which redirects each `acme/old-NAME` to `acme/NAME`. */
export function useGitHub() {
  const objects = new Map();
  function handleGitHub(request, response) {
    if (request.url.startsWith("/acme/old-"))
      return response
        .writeHead(301, { location: `https://github.com${request.url.replace("old-", "")}` })
        .end();
    if (!request.url.endsWith("/objects/batch")) return relayRequest(github.git.url, request, response);
    const requested = JSON.parse(request.body).objects;
    sendJson(response, {
      objects: requested.map((each) => ({
        ...each,
        actions: { download: { href: `https://${LFS_HOST}/${each.oid}` } },
      })),
    });
  }
  const github = {
    git: undefined,
    web: undefined,
    stack: undefined,
    /** Stores an LFS object, and returns its pointer. */
    storeLfsObject(content) {
      objects.set(sha256(content), content);
      return `version https://git-lfs.github.com/spec/v1\noid sha256:${sha256(content)}\nsize ${content.length}\n`;
    },
    listDownloads: () =>
      github.web.requests.filter(({ host }) => host === LFS_HOST).map(({ url }) => objects.get(url.slice(1))),
    /** Commits submodules, each a path, a URL and the repository whose `main` it is at. */
    async commitSubmodules(parent, modules) {
      const listing = modules.map(([path, url]) => `[submodule "${path}"]\npath = ${path}\nurl = ${url}\n`);
      await github.git.commit(parent, { ".gitmodules": listing.join("") });
      for (const [path, , source] of modules) {
        const commit = await github.git.git(source, "rev-parse", "main");
        await github.git.git(parent, "update-index", "--add", "--cacheinfo", `160000,${commit},${path}`);
      }
      await github.git.git(parent, "commit", "--allow-empty", "--message=Link");
    },
  };
  beforeAll(async () => {
    github.git = await startGitOrigin();
    github.web = await startOrigins({
      "github.com": handleGitHub,
      [LFS_HOST]: ({ url }, response) => response.end(objects.get(url.slice(1))),
    });
    github.stack = await startStack({ origins: github.web.origins, vars: { GITHUB_TOKEN: "made-up" } });
  });
  afterAll(async () => {
    await github.stack?.stop();
    await Promise.all([github.web?.stop(), github.git?.stop()]);
  });
  return github;
}
