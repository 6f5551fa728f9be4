import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitOrigin } from "../../local/git-origin.ts";
import { startStack } from "../../local/stack.ts";
import { ensureLargePrograms } from "../../scripts/setup/programs.mjs";
import { createSandbox, startOrigins } from "../e2e/egress/harness.ts";
import { createPythonIndex } from "../e2e/egress/registries.ts";
import { APP, SHELL } from "../support/world.ts";

const TARGET = "site.example.com";
const BROWSING = { ...APP, profiles: ["browser-fetch"], targets: [TARGET] };

let scratch;
let git;
let web;
let stack;

beforeAll(async () => {
  ensureLargePrograms();
  scratch = await mkdtemp(join(tmpdir(), "substrate-tools-"));
  git = await startGitOrigin({ "acme/app": { "README.md": "app" } });
  web = await startOrigins({
    [TARGET]: (_request, response) =>
      response.writeHead(200, { "content-type": "text/html" }).end("<p>the page</p>"),
    ...(await createPythonIndex(scratch)),
  });
  stack = await startStack({ origins: { ...web.origins, "github.com": git.url } });
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
  await rm(scratch, { recursive: true, force: true });
});

const JAVA = `class Get { public static void main(String[] urls) throws Exception {
  java.net.URI.create(urls[0]).toURL().openStream().transferTo(System.out);
} }`;

test.each([
  ["Chromium", "root", "chromium --headless --no-sandbox --disable-gpu --dump-dom $URL 2>/dev/null"],
  ["Chromium", "user", "chromium --headless --no-sandbox --disable-gpu --dump-dom $URL 2>/dev/null"],
  ["wget", "root", "wget -qO- $URL"],
  ["Java", "root", `echo '${JAVA}' > /tmp/Get.java; java /tmp/Get.java $URL`],
])("%s, as %s, loads a target with verification on", async (_name, user, command) => {
  await using box = createSandbox(stack, BROWSING);
  expect(await box.run(command, { user, env: { URL: `https://${TARGET}/` } })).toContain("<p>the page</p>");
});

test("PostgreSQL starts as the user, and serves a later command", async () => {
  await using box = createSandbox(stack, SHELL);
  const bin = "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)";
  await box.run(`${bin}; initdb --no-sync db; pg_ctl -D db -o '-k /tmp' -l db.log start`, {
    user: "user",
    leftovers: "detach",
  });
  expect(await box.run(`${bin}; psql -h localhost -U user -At postgres -c 'select 6 * 7'`)).toBe("42");
});

test.each(["root", "user"])("global installs of npm and pip work as %s", async (user) => {
  await using box = createSandbox(stack, { ...APP, profiles: ["python-install"] });
  await box.run(
    `mkdir /tmp/tool; cd /tmp/tool
    echo '{"name": "tool", "version": "1.0.0", "bin": "tool.js"}' > package.json
    printf '#!/usr/bin/env node\\nconsole.log("from npm")' > tool.js
    npm pack; npm i -g --no-audit ./tool-1.0.0.tgz; pip install greeting; rm -r /tmp/tool`,
    { user },
  );
  expect(await box.run("tool; python3 -c 'import greeting; print(greeting.TEXT)'", { user })).toBe(
    "from npm\nhello from a wheel",
  );
});
