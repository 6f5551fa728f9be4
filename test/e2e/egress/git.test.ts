import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitOrigin } from "../../../local/git-origin.ts";
import { startStack } from "../../../local/stack.ts";
import { ACCOUNT, ENV, SECRETS } from "../../unit/egress/fixtures.ts";
import { createSandbox, relayRequest, STATUS_FUNCTION, sendJson, sha256, startOrigins } from "./harness.ts";

const LFS_HOST = "github-cloud.githubusercontent.com";
const LARGE_FILE = "a large file\n".repeat(10_000);
const COMMIT = "git -c user.name=Test -c user.email=test@example.invalid commit -q";
const createRecipe = (name, extra = {}) => ({ version: 1, repo: { owner: "acme", name }, ...extra });

let git;
let web;
let stack;

function handleGitHub(request, response) {
  if (!request.url.endsWith("/objects/batch")) return relayRequest(git.url, request, response);
  const objects = JSON.parse(request.body).objects.map((object) => ({
    ...object,
    actions: { download: { href: `https://${LFS_HOST}/${object.oid}?signature=a%2Fb` } },
  }));
  response
    .writeHead(200, { "content-type": "application/vnd.git-lfs+json" })
    .end(JSON.stringify({ objects }));
}

beforeAll(async () => {
  const files = Object.fromEntries(Array.from({ length: 200 }, (_, n) => [`src/${n}.txt`, sha256(`${n}`)]));
  git = await startGitOrigin({
    "acme/app": files,
    "acme/lib": { "lib.txt": "from the submodule" },
    "acme/private": { "notes.txt": "private notes" },
    "acme/parent": {
      ".gitmodules": '[submodule "lib"]\npath = lib\nurl = https://github.com/acme/lib.git\n',
    },
    "acme/media": {
      ".gitattributes": "*.bin filter=lfs -text\n",
      "large.bin": `version https://git-lfs.github.com/spec/v1\noid sha256:${sha256(LARGE_FILE)}\nsize ${LARGE_FILE.length}\n`,
    },
  });
  const libSha = await git.git("acme/lib", "rev-parse", "HEAD");
  await git.git("acme/parent", "update-index", "--add", "--cacheinfo", `160000,${libSha},lib`);
  await git.git("acme/parent", "commit", "--message=Add a submodule");
  git.requireToken("acme/private", SECRETS.GITHUB_TOKEN);
  web = await startOrigins({
    "github.com": handleGitHub,
    [LFS_HOST]: (_request, response) => response.end(LARGE_FILE),
    "api.cloudflare.com": (_request, response) => sendJson(response, {}),
  });
  stack = await startStack({ origins: web.origins, vars: ENV });
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
});

test("git clones and fetches, with a compressed request and protocol 2", async () => {
  await using box = createSandbox(stack, createRecipe("app"));
  expect(await box.run("git clone -q https://github.com/ACME/App /tmp/copy; ls /tmp/copy/src | wc -l")).toBe(
    "200",
  );
  const sha = await git.commit("acme/app", { "new.txt": "new" });
  // Many unknown commits make git's negotiation long enough to compress.
  await box.run(
    `cd /tmp/copy; for n in $(seq 80); do GIT_COMMITTER_DATE=2090-01-01T00:00 ${COMMIT} --allow-empty -m $n; done`,
  );
  expect(await box.run("cd /tmp/copy; git fetch -q; git rev-parse origin/main")).toBe(sha);
  expect(git.requests.some(({ headers }) => headers["content-encoding"] === "gzip")).toBe(true);
  expect(git.requests.at(-1).headers["git-protocol"]).toBe("version=2");
  expect(await box.getDenials()).toEqual([]);
});

test("a submodule is readable only when the recipe lists it", async () => {
  await using box = createSandbox(
    stack,
    createRecipe("parent", { extraRepos: [{ owner: "acme", name: "lib" }] }),
  );
  const clone = "git clone -q --recurse-submodules https://github.com/acme/parent";
  expect(await box.run(`${clone} /tmp/a; cat lib/lib.txt /tmp/a/lib/lib.txt`)).toBe(
    "from the submodule".repeat(2),
  );
  expect(await box.getDenials()).toEqual([]);
  await box.run(`if ${clone} /tmp/b; then exit 1; fi`, { recipe: createRecipe("parent") });
  expect(await box.getDenials()).toMatchObject([{ host: "github.com", path: "/acme/lib.git/info/refs" }]);
});

test("a private repository is read with a token that the sandbox never holds", async () => {
  await using without = createSandbox(stack, createRecipe("private"));
  expect((await without.exec("true")).ok).toBe(false);
  await using box = createSandbox(stack, createRecipe("private", { profiles: ["private-repo-read"] }));
  expect(await box.run("git fetch -q origin; cat notes.txt")).toBe("private notes");
  expect(await box.getDenials()).toEqual([]);
  expect(await box.getAudit()).toMatchObject(
    ["GET", "POST"].map((method) => ({ host: "github.com", method, credential: "GITHUB_TOKEN" })),
  );
});

test("an attested push lands, past the size at which git sends it in chunks", async () => {
  await using box = createSandbox(
    stack,
    createRecipe("private", { profiles: ["private-repo-read", "repo-write"] }),
  );
  const sha = await box.run(
    `head -c 3M /dev/urandom > blob; git add blob; ${COMMIT} -m blob; git rev-parse HEAD`,
  );
  await box.run("git push -q origin HEAD:refs/heads/feature", { attested: true });
  expect(await git.git("acme/private", "rev-parse", "feature")).toBe(sha);
  expect(await box.getDenials()).toEqual([]);
  expect((await box.getAudit()).find(({ method }) => method === "POST").sentBytes).toBeGreaterThan(
    3 * 2 ** 20,
  );
});

test.each(["enforce", "report", "legacy"])(
  "under %s, no write carries a credential without an attestation",
  async (enforcement) => {
    const profiles = ["private-repo-read", "repo-write", "cf-api"];
    await using box = createSandbox(stack, createRecipe("private", { profiles, enforcement }));
    await box.run("true", { attested: true });
    web.requests.length = 0;
    const output = await box.run(`${STATUS_FUNCTION}
    verb=pu; if git "\${verb}sh" -q origin HEAD:refs/heads/unapproved 2>/dev/null; then exit 1; fi
    status -d 0000 https://github.com/acme/private.git/git-receive-pack
    status -X DELETE https://api.cloudflare.com/client/v4/accounts/${ACCOUNT}/workers/scripts/app`);
    expect(output).toBe(enforcement === "enforce" ? "403 403" : "401 200");
    expect(web.requests.length > 0).toBe(enforcement !== "enforce");
    expect(web.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
    expect(await git.git("acme/private", "branch", "--list", "unapproved")).toBe("");
  },
);

test("git-lfs downloads with lfs, and never uploads", async () => {
  await using box = createSandbox(stack, createRecipe("media", { lfs: true }));
  expect(await box.run("sha256sum < large.bin")).toContain(sha256(LARGE_FILE));
  const pull = "rm -rf .git/lfs/objects; git lfs fetch origin HEAD";
  await box.run(pull);
  expect(await box.getDenials()).toEqual([]);

  await box.run(`if (${pull}); then exit 1; fi`, { lfs: false });
  const upload = `status -d '{"operation":"upload","objects":[]}' https://github.com/acme/media.git/info/lfs/objects/batch`;
  expect(await box.run(`${STATUS_FUNCTION}; ${upload}`)).toBe("403");
  expect((await box.getDenials()).map(({ reason }) => reason)).toEqual([
    "the grant lacks lfs",
    "the LFS batch is not a download",
  ]);
});
