import { createExecutionContext } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { afterEach, describe, expect, test, vi } from "vitest";
import { createSession, SESSION_TTL_MS } from "../../../src/operator/credentials.ts";
import { operatorApp } from "../../../src/operator/routes.ts";

const ORIGIN = "https://substrate.example";
const TOKEN = "the-right-token-for-these-tests";
const BEARER = { authorization: `Bearer ${TOKEN}` };
const createCookieHeader = (session) => ({ cookie: `__Host-substrate-session=${session}` });

/** Taken from the router, so that a new route is covered without being listed. */
const ROUTES = operatorApp.routes
  .filter(({ method, path }) => method !== "ALL" && path.startsWith("/admin"))
  .map(({ method, path }) => ({
    method,
    path: path.replace(":pool", "lean").replace(":consumer", "dispatcher"),
  }));

const sendRequest = (method, path, headers, settings = { ADMIN_TOKEN: TOKEN }) =>
  operatorApp.fetch(
    new Request(ORIGIN + path, { method, headers }),
    { ...env, ...settings },
    createExecutionContext(),
  );

async function fetchStatuses(routes, headers, settings) {
  const responses = await Promise.all(
    routes.map(({ method, path }) => sendRequest(method, path, headers, settings)),
  );
  return [...new Set(responses.map(({ status }) => status))];
}

afterEach(() => vi.useRealTimers());

describe("every route under /admin refuses", () => {
  test.each([
    ["no credential", {}],
    ["a wrong token", { authorization: `Bearer ${TOKEN}x` }],
    ["an empty token", { authorization: "Bearer " }],
    ["the token as a cookie", createCookieHeader(TOKEN)],
    ["an Access assertion when Access is not set up", { "cf-access-jwt-assertion": "a.b.c" }],
    ["a socket with no credential", { upgrade: "websocket" }],
  ])("%s", async (_name, headers) => {
    expect(ROUTES.length).toBeGreaterThan(20);
    expect(await fetchStatuses(ROUTES, { origin: ORIGIN, ...headers })).toEqual([401]);
  });

  test("the token in the URL", async () => {
    expect(
      await fetchStatuses(
        ROUTES.map((route) => ({ ...route, path: `${route.path}?token=${TOKEN}` })),
        {},
      ),
    ).toEqual([401]);
  });

  test("a session from before the token changed", async () => {
    expect(
      await fetchStatuses(ROUTES, {
        origin: ORIGIN,
        ...createCookieHeader(await createSession("x", "an-earlier-admin-token")),
      }),
    ).toEqual([401]);
  });

  test("an expired session", async () => {
    vi.setSystemTime(Date.now() - SESSION_TTL_MS - 1000);
    const session = await createSession("x", TOKEN);
    vi.useRealTimers();
    expect(await fetchStatuses(ROUTES, { origin: ORIGIN, ...createCookieHeader(session) })).toEqual([401]);
  });

  test.each([[undefined], [""], ["short"]])("everyone when ADMIN_TOKEN is %j", async (token) => {
    expect(await fetchStatuses(ROUTES, { authorization: `Bearer ${token}` }, { ADMIN_TOKEN: token })).toEqual(
      [401],
    );
    const { error } = await (await sendRequest("GET", "/admin/", {}, { ADMIN_TOKEN: token })).json();
    expect(error).toContain("set ADMIN_TOKEN");
  });
});

test.each([[{}], [{ origin: "null" }], [{ origin: "https://x.preview.substrate.example" }]])(
  "a session cookie authorizes no write or socket from %j",
  async (originHeader) => {
    const headers = { ...originHeader, ...createCookieHeader(await createSession("x", TOKEN)) };
    expect(
      await fetchStatuses(
        ROUTES.filter(({ method }) => method !== "GET"),
        headers,
      ),
    ).toEqual([403]);
    expect((await sendRequest("GET", "/admin/feed", { ...headers, upgrade: "websocket" })).status).toBe(403);
  },
);

test("signing in gives a cookie that scripts cannot read and that cannot renew itself", async () => {
  const setCookie = (await sendRequest("POST", "/admin/session?as=night+shift", BEARER)).headers.get(
    "set-cookie",
  );
  expect(setCookie).toMatch(/^__Host-substrate-session=.*; HttpOnly; Secure; SameSite=Lax$/);
  expect(setCookie).not.toContain(TOKEN);
  const headers = { cookie: setCookie.split(";")[0], origin: ORIGIN };
  expect(await (await sendRequest("GET", "/admin/session", headers)).json()).toMatchObject({
    operator: "night shift (token)",
    via: "cookie",
  });
  expect((await sendRequest("POST", "/admin/session", headers)).status).toBe(403);
});

test("partyserver's own header and parameter never reach the Feed", async () => {
  const headers = { ...BEARER, upgrade: "websocket", "x-partykit-props": "{not json" };
  const { webSocket } = await sendRequest(
    "GET",
    `/admin/feed?_pk=${"x".repeat(300)}&subscription=x`,
    headers,
  );
  const firstMessage = new Promise((resolve) =>
    webSocket.addEventListener("message", ({ data }) => resolve(JSON.parse(data))),
  );
  webSocket.accept();
  expect(await firstMessage).toMatchObject({ type: "snapshot" });
  webSocket.close();
});

test("/health names bad settings without their values", async () => {
  const response = await sendRequest(
    "GET",
    "/health",
    {},
    { ADMIN_TOKEN: "hunter2", POOL_CAPS: '{"lean": 99}' },
  );
  const health = await response.json();
  expect([response.status, health.status]).toEqual([503, "misconfigured"]);
  expect(health.problems).toEqual([
    expect.stringContaining("POOL_CAPS"),
    expect.stringContaining("ADMIN_TOKEN"),
  ]);
  expect(JSON.stringify(health)).not.toContain("hunter2");
});
