import { ROUTE_HEADER } from "../../runtime/route-header.ts";
import { PLACEHOLDER_TOKEN } from "./credentials.ts";
import type { CompiledRule } from "./egress-policy.ts";
import type { Grant } from "./grant.ts";
import { TARGET_HOST } from "./pattern.ts";

const AUTH_HEADERS = [
  "authorization",
  "proxy-authorization",
  "cookie",
  "x-api-key",
  "x-auth-key",
  "x-auth-email",
  "x-auth-user-service-key",
  "npm-otp",
  "openai-organization",
  "openai-project",
];

/** Some servers act on these in place of the method or URL that was decided. */
const OVERRIDE_HEADERS = [
  "x-http-method-override",
  "x-http-method",
  "x-method-override",
  "x-original-url",
  "x-rewrite-url",
  "x-forwarded-host",
  "forwarded",
];

const JSON_TYPE = /^application\/(?:[\w.-]+\+)?json(?:; ?charset=utf-8)?$/i;

/**
 * Returns the outbound headers, before any credential. `rule` is undefined for a denied request that
 * `grant.position` lets through.
 */
export function createOutboundHeaders(
  incoming: Headers,
  grant: Grant,
  rule: CompiledRule | undefined,
): Headers {
  const headers = new Headers(incoming);
  for (const name of [ROUTE_HEADER, "host", "expect"]) headers.delete(name);
  // Without this header, the platform would request an encoding that the client cannot decode.
  if (!headers.has("accept-encoding")) headers.set("accept-encoding", "identity");
  if (!rule || (rule.host === TARGET_HOST && !rule.methods)) return headers;

  const keepsAuth = rule.ownAuth || (grant.position === "legacy" && rule.credentials.length === 0);
  for (const name of OVERRIDE_HEADERS) headers.delete(name);
  for (const name of AUTH_HEADERS) {
    if (!keepsAuth || headers.get(name)?.includes(PLACEHOLDER_TOKEN)) headers.delete(name);
  }
  return headers;
}

/** Returns the headers to send to another host when the gateway follows a redirect. */
export function createRedirectHeaders(sent: Headers): Headers {
  return new Headers([...sent].filter(([name]) => /^(?:accept.*|if-.*|range|user-agent)$/.test(name)));
}

/** Makes the origin parse a body as the gateway did. */
export function setJsonContentType(headers: Headers): void {
  headers.delete("content-encoding");
  if (!JSON_TYPE.test(headers.get("content-type") ?? "")) headers.set("content-type", "application/json");
}
