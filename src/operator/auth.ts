import { Hono, type Next } from "hono";
import { deleteCookie, getCookie, setCookie } from "hono/cookie";
import { getDeploymentStub, getFeedStub } from "../actors/addresses.ts";
import { listPoolNames } from "../config/images.ts";
import { getOperatorSettings } from "../config/operator-settings.ts";
import type { SessionReply } from "../contract/feed.ts";
import { describeValue } from "../contract/fields.ts";
import { callActor } from "../runtime/retry.ts";
import { SECOND_MS } from "../runtime/time.ts";
import { type App, type AppContext, createHttpError, type Operator } from "./context.ts";
import {
  createSession,
  hasCredentialEnded,
  matchesToken,
  SESSION_TTL_MS,
  verifyAccess,
  verifySession,
} from "./credentials.ts";
import { listConsumersForDisplay } from "./inputs.ts";
import { renderSignInPage } from "./pages.ts";

const SESSION_COOKIE = "substrate-session";
const MAX_NAME_CHARS = 64;

/** The middleware for every route under `/admin`. */
export async function authenticate(c: AppContext, next: Next): Promise<Response | undefined> {
  const operator = await identifyOperator(c);
  if (!operator || (await hasCredentialEnded(c.env, operator))) return createUnauthorizedResponse(c);
  if (!isSameOrigin(c, operator))
    throw createHttpError(
      403,
      `the Origin header must be ${new URL(c.req.url).origin}; got ${describeValue(c.req.header("origin"))}`,
    );
  c.set("operator", operator);
  await next();
  return undefined;
}

export const sessionRoutes: Hono<App> = new Hono<App>()
  .get("/", (c) => {
    const { name, via } = c.var.operator;
    const consumers = listConsumersForDisplay().map((config) => config.name);
    return c.json({ operator: name, via, consumers, pools: listPoolNames() } satisfies SessionReply);
  })
  .post("/", async (c) => {
    const { name, via } = c.var.operator;
    const { token } = getOperatorSettings(c.env);
    if (via !== "token" || !token)
      throw createHttpError(
        403,
        `signing in needs ADMIN_TOKEN as a bearer token; the credential type is "${via}"`,
      );
    const options = { ...getCookieScope(c), httpOnly: true, maxAge: SESSION_TTL_MS / SECOND_MS };
    setCookie(c, SESSION_COOKIE, await createSession(name, token), { ...options, sameSite: "Lax" });
    return c.json({ ok: true });
  })
  .delete("/", async (c) => {
    const { session, expiresAt } = c.var.operator;
    if (session && expiresAt) {
      await callActor(() => getDeploymentStub(c.env).endSession(session, expiresAt));
      c.executionCtx.waitUntil(callActor(() => getFeedStub(c.env).closeSockets(session)));
    }
    deleteCookie(c, SESSION_COOKIE, getCookieScope(c));
    return c.json({ ok: true });
  });

async function identifyOperator(c: AppContext): Promise<Operator | undefined> {
  const { token, access } = getOperatorSettings(c.env);
  const assertion = c.req.header("cf-access-jwt-assertion");
  const accessOperator = access && assertion ? await verifyAccess(assertion, access) : undefined;
  if (accessOperator || !token) return accessOperator;

  const bearer = /^bearer +(\S+)$/i.exec(c.req.header("authorization") ?? "")?.[1];
  if (bearer)
    return matchesToken(bearer, token) ? { name: getTokenOperatorName(c), via: "token" } : undefined;
  const session = getCookie(c, SESSION_COOKIE, getCookieScope(c).prefix);
  return session ? verifySession(session, token) : undefined;
}

/** A shared token authenticates no name, so the recorded name is marked with "(token)". */
function getTokenOperatorName(c: AppContext): string {
  const name = c.req.query("as")?.trim().slice(0, MAX_NAME_CHARS).toWellFormed();
  return name ? `${name} (token)` : "token";
}

/** A browser sends `Origin` with every write and socket request. Other clients send none, and have no cookie. */
function isSameOrigin(c: AppContext, { via }: Operator): boolean {
  if (["GET", "HEAD"].includes(c.req.method) && !c.req.header("upgrade")) return true;
  const origin = c.req.header("origin");
  return origin === undefined ? via !== "cookie" : origin === new URL(c.req.url).origin;
}

function createUnauthorizedResponse(c: AppContext): Response {
  const { token, access } = getOperatorSettings(c.env);
  c.header("www-authenticate", "Bearer");
  if (token && c.req.method === "GET" && /^\/admin\/?$/.test(c.req.path)) return renderSignInPage(c);
  const error =
    token || access
      ? "the credential is missing, wrong or expired"
      : "/admin is closed: set ADMIN_TOKEN, or ACCESS_TEAM_DOMAIN and ACCESS_AUDIENCE; /health lists any setting errors";
  return c.json({ error }, 401);
}

/** The `__Host-` prefix prevents a preview on a sibling domain from setting the cookie. It requires HTTPS. */
function getCookieScope(c: AppContext): { prefix?: "host"; path: string } {
  return c.req.url.startsWith("https:") ? { prefix: "host", path: "/" } : { path: "/admin" };
}
