import { execFile } from "node:child_process";
import { once } from "node:events";
import { realpathSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import WebSocket from "ws";
import { ensureCondaPrefix } from "../../scripts/setup/installers.mjs";
import { expectOk, SHELL, useWorld, waitUntil } from "../support/world.ts";

const DJANGO = ensureCondaPrefix("django", "django-admin", ["django"]);
const MODULES = resolve("node_modules");

const world = useWorld({
  toolDirs: [realpathSync(DJANGO), MODULES],
  vars: { PREVIEW_URL: "http://*.preview.example.com" },
});

const SITE = `
import gzip, os
from django.http import HttpResponse, HttpResponseRedirect
from django.middleware.csrf import get_token
from django.urls import path

DEBUG, SECRET_KEY, ROOT_URLCONF = True, "made-up", "app"
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
USE_X_FORWARDED_HOST = "BEHIND_PROXY" in os.environ
ALLOWED_HOSTS = ["*"] if USE_X_FORWARDED_HOST else []

def form(request):
    if request.method == "GET":
        return HttpResponse(get_token(request))
    return HttpResponseRedirect(request.build_absolute_uri("/thanks?name=" + request.POST["name"]) + "#top")

def go(request):
    response = HttpResponse(gzip.compress(b"moved"), status=302, headers={"Content-Encoding": "gzip"})
    response["Location"] = request.GET["to"]
    for n in range(5):
        response.set_cookie(f"part{n}", "x" * 4000, domain=request.GET.get("domain"))
    return response

urlpatterns = [path("form", form), path("go", go)]
`;

async function startDjango(env = {}) {
  const key = world.createKey();
  expectOk(await world.api.writeFile(key, SHELL, "app.py", SITE));
  await world.startDetached(
    key,
    `${realpathSync(DJANGO)}/bin/python -m django runserver --settings app --noreload`,
    { env },
  );
  expect(await world.api.waitForPort(key, 8000)).toEqual({ ok: true, listening: true });
  const { origin, host } = new URL(expectOk(await world.api.createPreview(key, 8000)).preview.url);
  const fetchPreview = async (path, headers = {}, body = undefined) => {
    const options = { method: body ? "POST" : "GET", headers: { host, ...headers }, maxHeaderSize: 65_536 };
    const [response] = await once(httpRequest(world.stack.url + path, options).end(body), "response");
    return { status: response.statusCode, headers: response.headers, body: await buffer(response) };
  };
  return { origin, fetchPreview };
}

test.each([{}, { BEHIND_PROXY: "yes" }])(
  "Django with %j takes a form from the preview's page, and from no other site",
  async (env) => {
    const { origin, fetchPreview } = await startDjango(env);
    const page = await fetchPreview("/form");
    const postForm = (from) =>
      fetchPreview(
        "/form",
        {
          origin: from,
          referer: `${from}/form`,
          cookie: page.headers["set-cookie"][0].split(";")[0],
          "content-type": "application/x-www-form-urlencoded",
        },
        `csrfmiddlewaretoken=${page.body}&name=Ada`,
      );
    expect(await postForm(origin)).toMatchObject({
      status: 302,
      headers: { location: `${origin}/thanks?name=Ada#top` },
    });
    for (const other of ["http://elsewhere.example.com", `${origin}.example.org`, "null"])
      expect((await postForm(other)).status, other).toBe(403);
  },
);

test("only a redirect to the server itself is changed, and 20 kB of cookies and the body stay whole", async () => {
  const { origin, fetchPreview } = await startDjango();
  const cookies = [0, 1, 2, 3, 4].map((n) => `part${n}=${"x".repeat(4000)}; Path=/`);
  for (const [to, expected = to, domain = ""] of [
    ["http://localhost:8000/a?b", `${origin}/a?b`],
    ["//127.0.0.1:8000//elsewhere.example.com", `${origin}//elsewhere.example.com`],
    ["../relative", undefined, "localhost"],
    ["http://localhost:9000/"],
    ["https://login.example.com/?back=http://localhost:8000/"],
  ]) {
    const { headers, body } = await fetchPreview(`/go?${new URLSearchParams({ to, domain })}`, {
      "accept-encoding": "gzip",
    });
    expect(headers.location).toBe(expected);
    expect(headers["set-cookie"]).toEqual(cookies);
    expect(gunzipSync(body).toString()).toBe("moved");
  }
});

/** Responds with the request's scheme, `Origin` and body length, and echoes WebSocket messages. */
const ECHO_SERVER = `
const isTls = process.argv[1] !== "http";
const options = isTls ? { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") } : {};
const server = (isTls ? https : http).createServer(options, async (request, response) => {
  const { length } = await require("stream/consumers").buffer(request);
  response.end(JSON.stringify({ isTls, origin: request.headers.origin, length }));
});
new (require("${MODULES}/ws").WebSocketServer)({ server }).on("connection", (socket) =>
  socket.on("message", (data) => socket.send(data)));
if (process.argv[1] !== "https-400") server.listen(3000);
else net.createServer((socket) => socket.on("error", () => {}).once("readable", () => {
  const head = socket.read();
  if (head && head[0] !== 0x16)
    return socket.resume().end("HTTP/1.0 400 Bad Request\\r\\n\\r\\nClient sent an HTTP request to an HTTPS server.\\n");
  if (head) socket.unshift(head), server.emit("connection", socket);
})).listen(3000);`;

async function startEchoServer(ownWorld, key, mode) {
  await ownWorld.runShell(
    key,
    `pkill -x 'node|node-MainThread|MainThread'; while curl -s localhost:3000; [ $? != 7 ]; do :; done
    openssl req -x509 -newkey ed25519 -nodes -subj /CN=dev -keyout key.pem -out cert.pem`,
  );
  await ownWorld.startDetached(key, `node -e "$ECHO_SERVER" ${mode}`, { env: { ECHO_SERVER } });
  expect(await ownWorld.api.waitForPort(key, 3000)).toEqual({ ok: true, listening: true });
  return new URL(expectOk(await ownWorld.api.createPreview(key, 3000)).preview.url);
}

async function connectWebSocket(stackUrl, host) {
  const socket = new WebSocket(stackUrl.replace("http", "ws"), { headers: { host } });
  await once(socket, "open");
  const echoMessage = async (message) => {
    socket.send(message);
    return String((await once(socket, "message", { signal: AbortSignal.timeout(5000) }))[0]);
  };
  return { socket, echoMessage };
}

test("an upload whose visitor disconnects does not reach the server as complete", async () => {
  const key = world.createKey();
  const server = `http.createServer((request) => {
    request.once("data", () => console.log("begun")).on("error", () => {});
    request.on("close", () => console.log("complete:", request.complete));
  }).listen(8000)`;
  await world.startDetached(key, `node -e '${server}'`);
  expect(await world.api.waitForPort(key, 8000)).toEqual({ ok: true, listening: true });
  const { host } = new URL(expectOk(await world.api.createPreview(key, 8000)).preview.url);
  const upload = httpRequest(world.stack.url, { method: "POST", headers: { host } }).on("error", () => {});
  upload.write("partial");
  await waitUntil(() => world.readLog(key, "detached.log")).toContain("begun");
  upload.destroy();
  await waitUntil(() => world.readLog(key, "detached.log")).toContain("complete:");
  expect(await world.readLog(key, "detached.log")).toContain("complete: false");
});

test("a preview carries curl's upload and a WebSocket, as the server changes between HTTP and HTTPS", async () => {
  const key = world.createKey();
  for (const [index, mode] of ["http", "https", "http", "https-400"].entries()) {
    const { host, origin } = await startEchoServer(world, key, mode);
    const isTls = mode !== "http";
    const headers = [`Host: ${host}`, `Origin: ${origin}`, "Expect: 100-continue"].flatMap((line) => [
      "-H",
      line,
    ]);
    const upload = promisify(execFile)("curl", [
      "-sS",
      "--noproxy",
      "*",
      "-F",
      "file=@-",
      ...headers,
      world.stack.url,
    ]);
    upload.child.stdin.end(Buffer.alloc(2_000_000));
    const { length, ...received } = JSON.parse((await upload).stdout);
    expect(received, `server ${index}`).toEqual({
      isTls,
      origin: `${isTls ? "https" : "http"}://localhost:3000`,
    });
    expect(length).toBeGreaterThan(2_000_000);
    const { socket, echoMessage } = await connectWebSocket(world.stack.url, host);
    expect(await echoMessage("hello")).toBe("hello");
    socket.close();
  }
});

describe("at the idle limit", () => {
  const IDLE_LIMIT_MS = 2000;
  const idleWorld = useWorld({ toolDirs: [MODULES], vars: { IDLE_LIMIT_MS } });

  async function fetchStatus(host) {
    const [response] = await once(httpRequest(idleWorld.stack.url, { headers: { host } }).end(), "response");
    return response.resume().statusCode;
  }

  async function repeatPastIdleLimit(action) {
    for (const deadline = Date.now() + 1.5 * IDLE_LIMIT_MS; Date.now() < deadline; await sleep(100))
      await action();
  }

  test("a sandbox stays up for requests and messages, and not for an invalid secret or a silent WebSocket", async () => {
    const key = idleWorld.createKey();
    const { host } = await startEchoServer(idleWorld, key, "http");
    const expired = new URL(expectOk(await idleWorld.api.createPreview(key, 3000, { ttlMs: 1 })).preview.url);
    const wrongHost = host.replace(/.\.preview/, (end) => `${end[0] === "0" ? 1 : 0}.preview`);
    await repeatPastIdleLimit(async () => expect(await fetchStatus(host)).toBe(200));
    const { echoMessage } = await connectWebSocket(idleWorld.stack.url, host);
    await repeatPastIdleLimit(async () => expect(await echoMessage("hello")).toBe("hello"));
    const sendInvalidRequests = async () => {
      for (const invalidHost of [expired.host, wrongHost]) expect(await fetchStatus(invalidHost)).toBe(404);
      return idleWorld.stack.sandboxes();
    };
    await expect.poll(sendInvalidRequests, { timeout: 15_000, interval: 100 }).toEqual([]);
  });
});
