import type { Context } from "hono";
import { HTTPException } from "hono/http-exception";
import type { SessionReply } from "../contract/feed.ts";
import { describeValue } from "../contract/fields.ts";
import { describeRefusal, type Outcome } from "../contract/refusals.ts";
import type { Schema } from "../contract/schema-type.ts";
import { parseField } from "../contract/schemas.ts";
import type { Env } from "../env.ts";

/**
 * The authenticated caller. `expiresAt` is the expiry time of the credential, if any. `session` is the id of a
 * session cookie.
 */
export type Operator = { name: string; via: SessionReply["via"]; expiresAt?: number; session?: string };

export type App = { Bindings: Env; Variables: { operator: Operator } };

export type AppContext = Context<App>;

export function createHttpError(status: 400 | 403 | 404 | 409 | 413 | 426, message: string): HTTPException {
  return new HTTPException(status, { message });
}

/** Throws a 400 error that names the field if `input` does not match `schema`. */
export function parseInput<T>(name: string, schema: Schema<T>, input: unknown): T {
  const result = parseField(name, schema, input);
  if (!result.ok) throw createHttpError(400, result.reason);
  return result.value;
}

/** An empty body reads as an empty object. */
export async function parseBody<T>(c: AppContext, schema: Schema<T>): Promise<T> {
  const empty = (await c.req.text()).trim() === "";
  const body = empty
    ? {}
    : await c.req.json().catch(() => Promise.reject(createHttpError(400, "body must be JSON")));
  return parseInput("body", schema, body);
}

/** Throws a 426 error unless the request is a WebSocket upgrade. */
export function requireWebSocketUpgrade(c: AppContext): void {
  const upgrade = c.req.header("upgrade");
  if (upgrade?.toLowerCase() !== "websocket")
    throw createHttpError(426, `the Upgrade header must be "websocket"; got ${describeValue(upgrade)}`);
}

/** Throws a 404 or 409 error if `outcome` is a refusal. */
export function requireAccepted<T extends Outcome>(outcome: T): Extract<T, { ok: true }> {
  if (outcome.ok) return outcome as Extract<T, { ok: true }>;
  const { refusal } = outcome;
  throw createHttpError(
    "code" in refusal && refusal.code === "not-found" ? 404 : 409,
    describeRefusal(refusal),
  );
}
