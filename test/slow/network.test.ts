import { hash, randomBytes } from "node:crypto";
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { startGitOrigin } from "../../local/git-origin.ts";
import { listenOnLoopback } from "../../local/network/sockets.ts";
import { startBareStack } from "../local/bare.ts";

const GZIPPED = gzipSync("squeezed ".repeat(100), { level: 1 });
const LARGE = randomBytes(30_000_000);
const origin = createServer({ keepAliveTimeout: 0 }, (request, response) => {
  const { method, url, headers } = request;
  if (url === "/moved") return response.writeHead(302, { location: "https://elsewhere.test/" }).end();
  if (url === "/large") return response.end(LARGE);
  if (url === "/gzip") {
    return response
      .writeHead(200, { "content-encoding": "gzip", "content-length": GZIPPED.length })
      .end(GZIPPED);
  }
  let bytes = 0;
  request.on("data", (chunk) => {
    bytes += chunk.length;
  });
  request.on("end", () => response.end(JSON.stringify({ method, url, headers, bytes })));
});
new WebSocketServer({ server: origin }).on("connection", (socket) => socket.send("hello"));

let stack;
let sandbox;
let git;
beforeAll(async () => {
  git = await startGitOrigin({ "acme/app": { "run.sh": "#!/bin/sh\necho ran" }, "acme/private": { a: "b" } });
  const url = `http://127.0.0.1:${await listenOnLoopback(origin)}`;
  stack = await startBareStack({
    origins: { "API.test": url, "nested.test": `${url}/under/`, "github.com": git.url },
  });
  sandbox = await stack.startSandbox("sandbox");
});
afterAll(async () => {
  await Promise.all([stack.stop(), git.stop()]);
  origin.close();
});

const runCurl = async (args) => (await sandbox.runShell(`curl -sS ${args}`)).stdout;

test.each(["https", "http"])("an %s request reaches its origin intact", async (scheme) => {
  const received = JSON.parse(
    await runCurl(`-X PUT -H 'x-note: kept' -d 12345 '${scheme}://api.test/a%2fb?q=1'`),
  );
  expect(received).toMatchObject({ method: "PUT", url: "/a%2fb?q=1", bytes: 5 });
  expect(received.headers).toMatchObject({ host: "api.test", "x-note": "kept", "content-length": "5" });
});

test.each(["https", "http"])("a large %s download reaches a slow reader intact", async (scheme) => {
  expect(await runCurl(`${scheme}://api.test/large | dd bs=512 status=none | sha256sum`)).toContain(
    hash("sha256", LARGE),
  );
});

test("an origin's own path comes first", async () => {
  expect(JSON.parse(await runCurl("https://nested.test/x")).url).toBe("/under/x");
});

test("redirects and encodings come back as they were sent", async () => {
  expect(await runCurl("-w '%{http_code} %{redirect_url}' https://api.test/moved")).toBe(
    "302 https://elsewhere.test/",
  );
  const encoded = await runCurl("-H 'accept-encoding: gzip' https://api.test/gzip | base64 -w0");
  expect(encoded).toBe(GZIPPED.toString("base64"));
});

test("a WebSocket reaches its origin", async () => {
  const client =
    'new WebSocket("wss://api.test/").onmessage = ({ data }) => { console.log(data); process.exit(); }';
  expect((await sandbox.runShell(`node -e '${client}'`)).stdout).toBe("hello\n");
});

test("a host with no origin gets 502", async () => {
  expect(await runCurl("-o /dev/null -w '%{http_code}' https://other.test/")).toBe("502");
});

test("an upload stops past 100 MiB", async () => {
  const uploadFile = (size) =>
    sandbox.runShell(`truncate -s ${size} /tmp/big; curl -fsS -T /tmp/big https://api.test/big`);
  expect(JSON.parse((await uploadFile("100M")).stdout).bytes).toBe(100 * 1024 * 1024);
  const twice = "curl -fsS -T /tmp/big https://api.test/a -T /tmp/big https://api.test/b";
  expect((await sandbox.runShell(twice)).exitCode).toBe(0);
  expect(await uploadFile("110M")).toMatchObject({ stdout: "", stderr: expect.stringMatching(/^curl: /) });
});

test("no name resolves, and there is no CA, until a host is intercepted", async () => {
  const closed = await stack.startSandbox("closed", { intercept: false });
  expect((await closed.runShell("curl -s http://api.test/")).exitCode).toBe(6);
  expect((await closed.runShell("test -e /etc/cloudflare")).exitCode).toBe(1);
});

test("git clones from and pushes to the local origin", async () => {
  const { stdout } =
    await sandbox.runShell(`git clone -q https://github.com/Acme/App.git /tmp/app && cd /tmp/app && ./run.sh &&
    git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m pushed && git push -q`);
  expect(stdout).toBe("ran\n");
  expect(await git.git("acme/app", "log", "-1", "--format=%s")).toBe("pushed");
  expect(git.requests[0].headers["git-protocol"]).toBe("version=2");
});

test("the git origin can require a token", async () => {
  git.requireToken("acme/private", "sesame");
  expect((await sandbox.runShell("git ls-remote https://x:wrong@github.com/acme/private")).exitCode).toBe(
    128,
  );
  expect((await sandbox.runShell("git ls-remote https://x:sesame@github.com/acme/private")).stdout).toContain(
    "refs/heads/main",
  );
});
