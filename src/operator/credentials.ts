import { hash, timingSafeEqual } from "node:crypto";
import { createRemoteJWKSet, type JWTVerifyGetKey, jwtVerify, SignJWT } from "jose";
import { getDeploymentStub } from "../actors/addresses.ts";
import type { AccessSettings } from "../config/operator-settings.ts";
import type { Env } from "../env.ts";
import { callActor } from "../runtime/retry.ts";
import { HOUR_MS, SECOND_MS } from "../runtime/time.ts";
import type { Operator } from "./context.ts";

export const SESSION_TTL_MS = 12 * HOUR_MS;

const keySets = new Map<string, JWTVerifyGetKey>();

export function matchesToken(candidate: string, token: string): boolean {
  return timingSafeEqual(hash("sha256", candidate, "buffer"), hash("sha256", token, "buffer"));
}

/** A session is signed with a key derived from `token`, so changing the token ends every session. */
export function createSession(name: string, token: string): Promise<string> {
  return new SignJWT({ sub: name, jti: crypto.randomUUID() })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime(new Date(Date.now() + SESSION_TTL_MS))
    .sign(deriveSessionKey(token));
}

export function verifySession(session: string, token: string): Promise<Operator | undefined> {
  return jwtVerify(session, deriveSessionKey(token), { algorithms: ["HS256"] }).then(
    ({ payload }) => ({
      name: String(payload.sub),
      via: "cookie",
      // Hashes the payload and not the cookie, since a signature has more than one valid encoding.
      session: hash("sha256", JSON.stringify(payload)),
      expiresAt: Number(payload.exp) * SECOND_MS,
    }),
    () => undefined,
  );
}

/** Whether a previously accepted credential has expired, or its session has signed out. */
export async function hasCredentialEnded(env: Env, { expiresAt, session }: Operator): Promise<boolean> {
  if (expiresAt !== undefined && expiresAt <= Date.now()) return true;
  return session !== undefined && callActor(() => getDeploymentStub(env).hasSessionEnded(session));
}

/** A person is named by their email, and a service token by its client id. */
export function verifyAccess(
  assertion: string,
  { issuer, audience }: AccessSettings,
): Promise<Operator | undefined> {
  const keys = keySets.get(issuer) ?? createRemoteJWKSet(new URL("/cdn-cgi/access/certs", issuer));
  keySets.set(issuer, keys);
  return jwtVerify(assertion, keys, {
    algorithms: ["RS256"],
    issuer,
    audience,
    requiredClaims: ["exp"],
  }).then(
    ({ payload }) => ({
      name: String(payload.email ?? payload.common_name ?? payload.sub),
      via: "access",
      expiresAt: Number(payload.exp) * SECOND_MS,
    }),
    () => undefined,
  );
}

function deriveSessionKey(token: string): Uint8Array {
  return hash("sha256", `operator session\0${token}`, "buffer");
}
