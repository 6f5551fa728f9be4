import { generateKeyPairSync } from "node:crypto";
import { jwtVerify } from "jose";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { startGitOrigin, startStack } from "../../local/testing.ts";
import {
  createSandbox,
  relayRequest,
  STATUS_FUNCTION,
  sendJson,
  startOrigins,
} from "../e2e/egress/harness.ts";

// A GitHub that checks the App's JWT, and each token's repositories and permissions.

const APP_ID = "4242";
const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
/** Given as the public token by mistake: it can read everything. */
const TOO_BROAD = "planted-too-broad";
const INSTALLATIONS = [
  {
    id: 1,
    owner: "acme",
    permissions: { contents: "write", issues: "write", statuses: "write", administration: "write" },
  },
  { id: 2, owner: "partner", permissions: { contents: "read" } },
];
const PUBLIC_REPO = "stranger/open";
const ASSETS = "release-assets.githubusercontent.com";
const API = "https://api.github.com/repos/acme/app";

const tokens = new Map();
let git;
let web;
let stack;

function getToken({ headers }) {
  const [scheme, value] = (headers.authorization ?? "").split(" ");
  return scheme === "Basic" ? atob(value).replace("x-access-token:", "") : value;
}

function isAuthorized(request, repo, permission, level = "read") {
  const token = getToken(request);
  if (level === "read" && (repo === PUBLIC_REPO || token === TOO_BROAD)) return true;
  const scope = tokens.get(token);
  return !!scope?.repos.includes(repo) && [level, "write"].includes(scope.permissions[permission]);
}

async function handleAppRequest(request, response) {
  const verified = await jwtVerify(getToken(request), publicKey, {
    algorithms: ["RS256"],
    maxTokenAge: 600,
  }).catch(() => undefined);
  if (`${verified?.payload.iss}` !== APP_ID) return sendJson(response, {}, 401);
  const [, , name, id] = request.url.split("/");
  const installation = INSTALLATIONS.find((each) => each.owner === name || `${each.id}` === id);
  if (!installation) return sendJson(response, {}, 404);
  if (request.method === "GET") return sendJson(response, installation);
  const { repositories, permissions } = JSON.parse(request.body);
  const granted = { metadata: "read", ...installation.permissions };
  if (Object.entries(permissions).some(([each, level]) => ![level, "write"].includes(granted[each])))
    return sendJson(response, {}, 422);
  const token = `planted-installation-${tokens.size}`;
  tokens.set(token, { repos: repositories.map((each) => `${installation.owner}/${each}`), permissions });
  sendJson(response, { token, permissions, expires_at: new Date(Date.now() + 3_600_000).toISOString() }, 201);
}

function handleApi(request, response) {
  if (/\/(installation|access_tokens)$/.test(request.url)) return handleAppRequest(request, response);
  const [, repo, rest] = /^\/repos\/([^/]+\/[^/]+)(.*)$/.exec(
    request.url.replace("/repositories/7/", "/repos/acme/app/"),
  );
  const permission = ["issues", "statuses"].find((name) => rest.startsWith(`/${name}`)) ?? "contents";
  if (!isAuthorized(request, repo, permission, request.method === "GET" ? "read" : "write"))
    return sendJson(response, {}, 404);
  if (rest === "") return sendJson(response, { private: repo !== PUBLIC_REPO });
  if (rest.startsWith("/releases/assets/"))
    return response.writeHead(302, { location: `https://${ASSETS}/a?sig=1` }).end();
  if (rest === "/issues")
    response.setHeader("link", '<https://api.github.com/repositories/7/issues?page=2>; rel="next"');
  sendJson(response, [rest]);
}

function handleSite(request, response) {
  const [, repo, rest] = /^\/([^/]+\/[^/]+?)(?:\.git)?(\/.*)$/.exec(request.url);
  if (!isAuthorized(request, repo, "contents", rest.includes("receive-pack") ? "write" : "read"))
    return response.writeHead(401, { "www-authenticate": "Basic" }).end();
  const redirect = (location) => response.writeHead(302, { location }).end();
  if (request.host !== "github.com") return response.end(`raw ${rest}`);
  if (rest.startsWith("/raw/")) return redirect(`https://raw.githubusercontent.com/${repo}${rest.slice(4)}`);
  if (rest.startsWith("/releases/latest/"))
    return redirect(`https://github.com/${repo}/releases/download/v1/a`);
  if (rest.endsWith("/off-site")) return redirect("https://elsewhere.example.com/");
  if (rest.startsWith("/releases/")) return redirect(`https://${ASSETS}/a?sig=1`);
  relayRequest(git.url, request, response);
}

beforeAll(async () => {
  const repos = ["acme/app", "acme/other", "partner/lib", PUBLIC_REPO];
  git = await startGitOrigin(Object.fromEntries(repos.map((repo) => [repo, { "a.txt": `${repo}\n` }])));
  web = await startOrigins({
    "github.com": handleSite,
    "raw.githubusercontent.com": handleSite,
    "api.github.com": handleApi,
    [ASSETS]: (_request, response) => response.end("asset"),
  });
  const vars = {
    GITHUB_APP_ID: APP_ID,
    GITHUB_APP_PRIVATE_KEY: privateKey.export({ type: "pkcs1", format: "pem" }),
    GITHUB_PUBLIC_TOKEN: TOO_BROAD,
  };
  stack = await startStack({ origins: web.origins, vars });
});

beforeEach(() => {
  web.requests.length = 0;
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
});

const parseRepo = (slug) => ({ owner: slug.split("/")[0], name: slug.split("/")[1] });
const createRecipe = (slug, profiles, ...extra) => ({
  version: 1,
  repo: parseRepo(slug),
  profiles,
  extraRepos: extra.map(parseRepo),
});
const getLastTokenScope = (path) =>
  tokens.get(getToken(web.requests.findLast(({ url }) => url.includes(path))));

test("repositories of two installations are cloned, each with a token for itself that only reads", async () => {
  const recipe = createRecipe("acme/app", ["private-repo-read"], "partner/lib", PUBLIC_REPO);
  const clones = `for repo in partner/lib ${PUBLIC_REPO}; do git clone -q https://github.com/$repo /tmp/$repo; done
    cat a.txt /tmp/partner/lib/a.txt /tmp/${PUBLIC_REPO}/a.txt`;
  for (const _sandbox of [1, 2]) {
    await using box = createSandbox(stack, recipe);
    expect(await box.run(clones)).toBe(`acme/app\npartner/lib\n${PUBLIC_REPO}`);
    expect(await box.getDenials()).toEqual([]);
    expect(await box.run("env; git config --list; cat /tmp/partner/lib/.git/config")).not.toContain(
      "planted",
    );
  }
  const permissions = { metadata: "read", contents: "read" };
  expect([...tokens.values()]).toEqual([
    { repos: ["acme/app"], permissions },
    { repos: ["partner/lib"], permissions },
  ]);
});

test("a push, a status and a comment each get a token for just that", async () => {
  await using box = createSandbox(
    stack,
    createRecipe("acme/app", ["private-repo-read", "repo-write", "github-statuses", "github-comments"]),
  );
  const posts = `${STATUS_FUNCTION}; status -d '{}' ${API}/statuses/abc; status -d '{}' ${API}/issues/1/comments`;
  expect([await box.run(posts), await box.run(posts, { attested: true })]).toEqual(["403 403", "200 200"]);
  await box.run("git push -q origin HEAD:refs/heads/feature", { attested: true });
  expect(await git.git("acme/app", "branch", "--list", "feature")).toBe("feature");
  expect(["git-receive-pack", "/statuses/", "/comments"].map(getLastTokenScope)).toEqual(
    ["contents", "statuses", "issues"].map((name) => ({
      repos: ["acme/app"],
      permissions: { metadata: "read", [name]: "write" },
    })),
  );
});

test("page 2 of a private listing is reached by its link, and a private release's asset through the API", async () => {
  await using box = createSandbox(stack, createRecipe("acme/app", ["private-repo-read", "github-api-read"]));
  const output = await box.run(`
    curl -fsS $(curl -fsS -o /dev/null -D - ${API}/issues | sed -n 's/^link: <\\(.*\\)>.*/\\1/ip')
    curl -fsSL ${API}/releases/assets/1
    curl -fsS https://raw.githubusercontent.com/acme/app/main/a.txt`);
  expect(output).toBe('["/issues?page=2"]assetraw /main/a.txt');
  expect(getLastTokenScope("page=2").permissions).toEqual({
    metadata: "read",
    contents: "read",
    issues: "read",
    statuses: "read",
  });
  expect(web.requests.find(({ host }) => host === ASSETS).headers.authorization).toBeUndefined();
  expect(await box.getDenials()).toEqual([]);
});

test("a public repository's raw files and release assets need no profile, and are read with the public token", async () => {
  await using box = createSandbox(stack, createRecipe(PUBLIC_REPO, []));
  const base = `https://github.com/${PUBLIC_REPO}`;
  expect(await box.run(`curl -fsSL ${base}/raw/main/a.txt ${base}/releases/latest/download/a`)).toBe(
    "raw /main/a.txtasset",
  );
  expect(await box.getDenials()).toEqual([]);
  const sent = new Set(web.requests.map((request) => `${request.host === ASSETS} ${getToken(request)}`));
  expect(sent).toEqual(new Set([`false ${TOO_BROAD}`, "true undefined"]));
  const others = `${STATUS_FUNCTION}; status https://${ASSETS}/a; status ${base}/releases/download/v1/off-site
    status https://github.com/acme/app/releases/download/v1/a`;
  expect(await box.run(others)).toBe("403 302 403");
});

test("the public token opens no private repository, even if it could", async () => {
  await using checkout = createSandbox(stack, createRecipe("acme/other", []));
  expect((await checkout.exec("true")).refusal).toMatchObject({ code: "not-found" });
  await using box = createSandbox(stack, createRecipe(PUBLIC_REPO, ["github-api-read"], "acme/other"));
  const output = await box.run(`${STATUS_FUNCTION}
    status https://raw.githubusercontent.com/acme/other/main/a.txt
    status https://api.github.com/repos/acme/other/issues
    status https://api.github.com/repositories/7/issues
    status https://api.github.com/repos/${PUBLIC_REPO}/issues`);
  expect(output).toBe("401 404 404 200");
  expect(getToken(web.requests.at(-1))).toBe(TOO_BROAD);
});
