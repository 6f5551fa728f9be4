import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitOrigin } from "../../local/git-origin.ts";
import { removeTree } from "../../local/sandbox/root.ts";
import { startStack } from "../../local/stack.ts";
import { ensureLargePrograms } from "../../scripts/setup/programs.mjs";
import { startOrigins } from "../e2e/egress/harness.ts";
import {
  createMessageEvents,
  createResponseEvents,
  encodeSse,
  startEventStream,
} from "../e2e/egress/model-provider.ts";
import { createPythonIndex } from "../e2e/egress/registries.ts";
import { createInput, expectOk, ON_IMAGES, waitUntil } from "../support/world.ts";
import { createRecipe, ENV } from "../unit/egress/fixtures.ts";
import { installAgents } from "./agent-programs.ts";

const TARGET = "site.example.com";
const RECIPE = createRecipe({
  profiles: ["model-api", "python-install", "browser-fetch"],
  targets: [TARGET],
});
const USAGE = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };
const INSTALL = `mkdir -p /tmp/tool; cd /tmp/tool
  echo '{"name": "tool", "version": "1.0.0", "bin": "tool.js"}' > package.json
  printf '#!/usr/bin/env node\\nconsole.log("from npm")' > tool.js
  npm pack; npm i -g --no-audit ./tool-1.0.0.tgz; pip install greeting
  git config --global user.name "$USER's name"`;
const USE = "tool; python3 -c 'import greeting; print(greeting.TEXT)'; git config user.name";

/** Responds with every password in the conversation that it is sent. */
const createEchoHandler =
  (createEvents) =>
  ({ body }, response) => {
    const text = `received ${[...new Set(String(body).match(/password-\w+/g))].map((word) => word.slice(9))}`;
    startEventStream(response);
    for (const event of createEvents({ model: JSON.parse(body).model, usage: USAGE, text }))
      response.write(encodeSse(event));
    response.end();
  };

let scratch;
let git;
let web;
let stack;

async function startHomeStack() {
  stack = await startStack({
    stateDir: join(scratch, "state"),
    origins: { ...web.origins, "github.com": git.url },
    vars: { ...ENV, IDLE_LIMIT_MS: "2000" },
    toolDirs: [installAgents()],
  });
}

beforeAll(async () => {
  ensureLargePrograms();
  scratch = await mkdtemp(join(tmpdir(), "substrate-home-"));
  git = await startGitOrigin({ "acme/app": { "README.md": "app" } });
  web = await startOrigins({
    "api.anthropic.com": createEchoHandler(createMessageEvents),
    "api.openai.com": createEchoHandler(createResponseEvents),
    [TARGET]: (_request, response) => response.end("the page"),
    ...(await createPythonIndex(scratch)),
  });
  await startHomeStack();
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
  await removeTree(scratch);
});

async function runCommand(command, user = "root") {
  const request = createInput(`set -e; ${command}`, { recipe: RECIPE, user });
  const { receipt, ensured } = expectOk(await stack.facade("dispatcher").execUnderGrant("agent", request));
  expect(receipt.exitCode, receipt.tail).toBe(0);
  return { output: receipt.tail, ...ensured };
}

const waitForIdleStop = () => waitUntil(() => stack.sandboxes(), 60_000).toEqual([]);

async function expectToolsRestored() {
  expect(await runCommand(USE)).toMatchObject({
    output: "from npm\nhello from a wheel\nroot's name\n",
    newContainer: true,
    rebuilt: false,
  });
  expect((await runCommand(USE, "user")).output).toBe("from npm\nhello from a wheel\nuser's name\n");
}

test("global installs, settings and conversations survive an idle stop, and a restart of the stack", async () => {
  for (const user of ["root", "user"]) await runCommand(INSTALL, user);
  await runCommand("claude -p password-one; codex exec password-alpha");
  await waitForIdleStop();

  await expectToolsRestored();
  expect((await runCommand("claude --continue -p password-two")).output).toContain("received one,two");
  await waitForIdleStop();
  await stack.stop();
  await startHomeStack();

  await expectToolsRestored();
  expect((await runCommand("claude --continue -p password-three")).output).toContain(
    "received one,two,three",
  );
  expect((await runCommand("codex exec resume --last password-beta")).output).toContain(
    "received alpha,beta",
  );
});

// Each start of the stack makes a new CA, as each image does. No image has a browser of its own.
test.skipIf(ON_IMAGES)("Chromium trusts the new CA from the restored home directory", async () => {
  const browse = `chromium --headless --no-sandbox --disable-gpu --dump-dom https://${TARGET}/ 2>/dev/null`;
  expect((await runCommand(browse)).output).toContain("the page");
});
