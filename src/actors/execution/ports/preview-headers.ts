// A server sees each preview request as one to its own localhost, which dev servers trust. These functions rewrite requests and responses.

const LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];
const LOCAL_COOKIE_DOMAIN = /;\s*domain=\.?localhost\s*(?=;|$)/i;

/** A client's Cloudflare Access login must not reach the workload. */
function removeAccessCredentials(headers: Headers): void {
  for (const name of ["jwt-assertion", "client-id", "client-secret"]) headers.delete(`cf-access-${name}`);
  const cookies = (headers.get("cookie") ?? "")
    .split(/;\s*/)
    .filter((cookie) => cookie && !cookie.startsWith("CF_Authorization="));
  if (cookies.length > 0) headers.set("cookie", cookies.join("; "));
  else headers.delete("cookie");
}

/**
 * Frameworks compare `Origin` with `Host`, or with the forwarded host, so in a request from the preview's own
 * page they all say localhost. Another site's `Origin` is left for the server to refuse.
 */
export function rewriteRequestHeaders(request: Request, port: number): Headers {
  const headers = new Headers(request.headers);
  removeAccessCredentials(headers);
  const preview = new URL(request.url);
  const local = new URL(`http://localhost:${port}`);
  const isSameOrigin = headers.get("origin") === preview.origin;
  if (isSameOrigin) {
    headers.set("origin", local.origin);
    const referer = headers.get("referer");
    if (referer?.startsWith(`${preview.origin}/`))
      headers.set("referer", local.origin + referer.slice(preview.origin.length));
  }
  const { host, protocol } = isSameOrigin ? local : preview;
  headers.set("x-forwarded-host", host);
  headers.set("x-forwarded-proto", protocol.slice(0, -1));
  return headers;
}

/** Rewrites a redirect or a cookie for the server's loopback address to the preview's origin. */
export function rewriteResponse(response: Response, request: Request, port: number): Response {
  const target = URL.parse(response.headers.get("location") ?? "", request.url);
  const targetPort = Number(target?.port || (target?.protocol === "https:" ? 443 : 80));
  const isLocal = target && LOOPBACK_NAMES.includes(target.hostname) && targetPort === port;
  const cookies = response.headers.getSetCookie();
  if (!isLocal && !cookies.some((cookie) => LOCAL_COOKIE_DOMAIN.test(cookie))) return response;
  const rewritten = new Response(response.body, response);
  if (isLocal)
    rewritten.headers.set(
      "location",
      new URL(request.url).origin + target.pathname + target.search + target.hash,
    );
  rewritten.headers.delete("set-cookie");
  for (const cookie of cookies)
    rewritten.headers.append("set-cookie", cookie.replace(LOCAL_COOKIE_DOMAIN, ""));
  return rewritten;
}
