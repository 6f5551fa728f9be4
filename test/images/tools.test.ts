import { execFile, execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createPackage, startNpmOrigin } from "../../local/npm-origin.ts";
import { startGitOrigin, startStack } from "../../local/testing.ts";
import { createSandbox, sha256, startOrigins } from "../e2e/egress/harness.ts";
import { APP, expectOk, SHELL } from "../support/world.ts";
import { UNPACKED_DIR } from "./buildah.ts";
import { APT_INSTALL, createAptMirror } from "./mirror.ts";

const TARGET = "site.example.com";
const ADDON = createPackage(
  { name: "addon", version: "1.0.0", main: "build/Release/addon.node" },
  {
    "binding.gyp": JSON.stringify({ targets: [{ target_name: "addon", sources: ["addon.cc"] }] }),
    "addon.cc": `#include <node_api.h>
      NAPI_MODULE_INIT() { napi_value addon; napi_create_int32(env, 6 * 7, &addon); return addon; }`,
  },
);

let git;
let npm;
let web;
let stack;

const createSandboxWithProfiles = (...profiles) => createSandbox(stack, { ...APP, profiles });
const runInImage = (...command) =>
  execFileSync("chroot", [`${UNPACKED_DIR}/lean/rootfs`, ...command], { maxBuffer: 2 ** 27 });

/** A fake of nodejs.org, which serves the headers of the images' Node version. */
function createNodeReleasesHandler() {
  const headers = runInImage(
    "sh",
    "-c",
    'cd "$(dirname "$(readlink -f /usr/local/bin/node)")/.." && tar cz --owner=1000 --group=1000 ./include/node',
  );
  return ({ url }, response) => {
    const version = /v[\d.]+/.exec(url)[0];
    response.end(url.endsWith(".txt") ? `${sha256(headers)}  node-${version}-headers.tar.gz\n` : headers);
  };
}

beforeAll(async () => {
  const mirror = createAptMirror();
  const manifest = { dependencies: { addon: "1" }, allowScripts: { addon: true } };
  git = await startGitOrigin({ "acme/app": { "package.json": JSON.stringify(manifest) } });
  npm = await startNpmOrigin([ADDON]);
  web = await startOrigins({
    [TARGET]: (_request, response) =>
      response
        .writeHead(200, { "content-type": "text/html" })
        .end("<script>document.write(6 * 7)</script> it is"),
    [mirror.host]: mirror.serve,
    "nodejs.org": createNodeReleasesHandler(),
  });
  stack = await startStack({
    origins: { ...web.origins, ...npm.origins, "github.com": git.url },
    vars: { APT_MIRROR: `https://${mirror.host}` },
  });
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop(), npm?.stop()]);
});

test("a sandbox has its image's files, and no other sandbox sees what it changes", async () => {
  await using first = createSandbox(stack, SHELL);
  await using second = createSandbox(stack, SHELL);
  expect(await first.run("cat /etc/debian_version")).toBe(
    String(runInImage("cat", "/etc/debian_version")).trim(),
  );
  await first.run("rm /usr/bin/jq; echo mine > /usr/local/bin/new; ! command -v jq");
  expect(await second.run("ls /usr/bin/jq; test ! -e /usr/local/bin/new")).toBe("/usr/bin/jq");
});

test("a native npm module compiles, with the headers that node-gyp fetches", async () => {
  await using sandbox = createSandboxWithProfiles("js-install", "python-install");
  await sandbox.run("npm install --no-audit");
  expect(await sandbox.run(`node -p 'require("addon")'`)).toBe("42");
  expect(await sandbox.getDenials()).toEqual([]);
});

test("files keep their owners through a checkpoint, in a base and in a layer", async () => {
  await using sandbox = createSandbox(stack, SHELL);
  await sandbox.run("head -c 1M /dev/urandom > first; chown 123:456 first");
  expectOk(await sandbox.facade.checkpoint(sandbox.key, "turn-boundary"));
  await sandbox.run("touch second; chown 7:8 second");
  expectOk(await sandbox.facade.checkpoint(sandbox.key, "turn-boundary"));
  expect(await sandbox.run("stat -c %u:%g first second")).toBe("123:456\n7:8");
});

test("`browser` has every library that Playwright requires, and Chromium loads a target with verification on", async () => {
  await using sandbox = createSandbox(stack, {
    ...APP,
    profiles: ["browser-fetch", "apt-install"],
    targets: [TARGET],
  });
  const playwright = readFileSync("node_modules/playwright-core/lib/coreBundle.js", "utf8");
  const libraries = JSON.parse(/"debian13-x64": \{[^}]*?chromium: (\[[^\]]+\])/.exec(playwright)[1]);
  await sandbox.run(`dpkg --status ${libraries.join(" ")} > /dev/null`);
  await sandbox.run(`${APT_INSTALL} chromium-headless-shell`);
  for (const user of ["root", "user"]) {
    const browse = `chromium-headless-shell --no-sandbox --disable-gpu --dump-dom https://${TARGET}/`;
    expect(await sandbox.run(browse, { user })).toContain("42 it is");
  }
});

test("`substrate verify` passes, so each class has the tools of the profiles that lead to it", async () => {
  const env = { PATH: process.env.PATH, SUBSTRATE_URL: stack.url, SUBSTRATE_TOKEN: stack.token };
  const { stdout } = await promisify(execFile)(process.execPath, ["cli/main.ts", "verify"], { env });
  for (const name of ["agent", "task"])
    expect(stdout).toMatch(new RegExp(`${name}.*cargo, python3, go, java, gem`));
});
