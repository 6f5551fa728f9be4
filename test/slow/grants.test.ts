import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitOrigin } from "../../local/git-origin.ts";
import { startStack } from "../../local/stack.ts";
import { createSandbox, relayRequest, startOrigins } from "../e2e/egress/harness.ts";
import { APP, expectOk, waitForFileCommand } from "../support/world.ts";
import { ENV, NPM_HOST, SECRETS } from "../unit/egress/fixtures.ts";

const ATTEMPTS = 200;
const INSTALL = { ...APP, profiles: ["js-install"] };
const WRITE = { ...APP, profiles: ["repo-write"] };
const TARGETS = {
  npm: `https://${NPM_HOST}/dep`,
  read: "https://github.com/acme/app.git/info/refs?service=git-upload-pack",
  push: "https://github.com/acme/app.git/info/refs?service=git-receive-pack",
};

let git;
let web;
let stack;

beforeAll(async () => {
  git = await startGitOrigin({ "acme/app": { "README.md": "app" } });
  web = await startOrigins({
    "github.com": (request, response) =>
      request.headers["x-job"] ? response.end() : relayRequest(git.url, request, response),
    [NPM_HOST]: (_request, response) => response.end(),
  });
  stack = await startStack({ origins: web.origins, vars: ENV });
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
});

const countItems = (items) =>
  Object.fromEntries(Object.entries(Object.groupBy(items, String)).map(([name, all]) => [name, all.length]));

test("only a job's own grant lets it out, while others start and end, and each denial names its job", async () => {
  await using box = createSandbox(stack, APP);
  const names = ["install", "plain", "push", "detached"];
  const createBarrierCommand = (barrier, name) =>
    `touch /tmp/${barrier}-${name}; ${names.map((other) => waitForFileCommand(`/tmp/${barrier}-${other}`)).join("; ")}`;
  const urls = Object.values(TARGETS)
    .map((url) => `'${url}'`)
    .join(" ");
  // A new process and new connections each time, so that each is attributed afresh.
  const createRequestLoop = (name) => `${createBarrierCommand("begun", name)}
    for _ in $(seq ${ATTEMPTS}); do curl -s -H 'x-job: ${name}' -H 'connection: close' ${urls} >/dev/null; done
    ${createBarrierCommand("done", name)}`;
  const runJob = (name, more) =>
    box.run(createRequestLoop(name), { idempotencyKey: name, concurrent: true, timeoutMs: 200_000, ...more });
  expectOk(
    await box.facade.startDetached(box.key, {
      recipe: INSTALL,
      command: createRequestLoop("detached"),
      idempotencyKey: "detached",
      logPath: "detached.log",
    }),
  );
  let finished = false;
  let shortJobCount = 0;
  const runShortJobs = async () => {
    for (; !finished; shortJobCount++)
      await box.run(`curl -fs -H 'x-job: short' ${TARGETS.npm}`, { recipe: INSTALL });
  };
  const all = Promise.all([
    runJob("install", { recipe: INSTALL }),
    runJob("plain"),
    runJob("push", { recipe: WRITE, attested: true }),
  ]);
  await Promise.all([
    runShortJobs(),
    all.finally(() => {
      finished = true;
    }),
  ]);

  const getTargetName = ({ host, url }) =>
    Object.keys(TARGETS).find((name) => TARGETS[name] === `https://${host}${url}`);
  const arrived = web.requests
    .filter(({ headers }) => headers["x-job"])
    .map((request) => `${request.headers["x-job"]} ${getTargetName(request)}`);
  const createExpectedCounts = (...labels) => Object.fromEntries(labels.map((label) => [label, ATTEMPTS]));
  expect(shortJobCount).toBeGreaterThan(1);
  expect(countItems(arrived)).toEqual({
    ...createExpectedCounts("install npm", "install read", "plain read", "push read", "push push"),
    "short npm": shortJobCount,
  });
  const denied = (await box.getDenials()).flatMap(({ job, host, count }) =>
    Array(count).fill(`${job} ${host}`),
  );
  expect(countItems(denied)).toEqual({
    ...createExpectedCounts(
      "install github.com",
      "plain github.com",
      `plain ${NPM_HOST}`,
      `push ${NPM_HOST}`,
      `detached ${NPM_HOST}`,
    ),
    "detached github.com": 2 * ATTEMPTS,
  });
}, 240_000);

test("a detached loop that retries a push never lands it during another command's approval", async () => {
  git.requireToken("acme/app", SECRETS.GITHUB_TOKEN);
  const recipe = { ...APP, profiles: ["private-repo-read", "repo-write"] };
  await using box = createSandbox(stack, recipe);
  const command = `verb=pu; while :; do git "\${verb}sh" -q origin HEAD:refs/heads/unapproved; echo >> /tmp/tries; done`;
  expectOk(
    await box.facade.startDetached(box.key, { recipe, command, idempotencyKey: "loop", logPath: "loop.log" }),
  );
  const waitForAttempts = ": > /tmp/tries; until [ $(wc -l < /tmp/tries) -ge 2 ]; do sleep 0.01; done";
  for (let round = 0; round < 30; round++) await box.run(waitForAttempts, { attested: true });
  await box.run("git push -q origin HEAD:refs/heads/approved", { attested: true });
  expect(await git.git("acme/app", "branch", "--list", "*approved")).toBe("approved");
  expect(new Set((await box.getDenials()).map(({ job }) => job))).toEqual(new Set(["loop"]));
});
