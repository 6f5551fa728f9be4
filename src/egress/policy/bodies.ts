import * as v from "valibot";
import { EGRESS_LIMITS } from "../limits.ts";
import { createDenial, type Denied } from "./decide.ts";
import { hasOnlyQueries } from "./graphql.ts";
import { parseUnambiguous } from "./json.ts";
import { type ModelCall, validateModelBody } from "./models/validate-body.ts";
import type { BodyKind } from "./rule.ts";

export const BODY_LIMIT_BYTES: Record<BodyKind, number> = {
  audit: EGRESS_LIMITS.auditBodyBytes,
  "lfs-download": EGRESS_LIMITS.queryBodyBytes,
  "graphql-query": EGRESS_LIMITS.queryBodyBytes,
  "token-count": EGRESS_LIMITS.modelBodyBytes,
  embedding: EGRESS_LIMITS.modelBodyBytes,
  model: EGRESS_LIMITS.modelBodyBytes,
};

/** `json` is true if the decision is valid only when the origin parses the body as JSON. */
export type BodyDecision = { allowed: true; json: boolean; call?: ModelCall } | Denied;

const anything = v.optional(v.unknown());

// Strict, since some servers match keys without regard to case.
const lfsDownload = v.strictObject({
  operation: v.literal("download"),
  objects: anything,
  transfers: anything,
  ref: anything,
  hash_algo: anything,
});
const graphqlQuery = v.strictObject({
  query: v.pipe(v.string(), v.check(hasOnlyQueries)),
  variables: anything,
  operationName: anything,
});

const NOT_JSON = `the body is not one uncompressed JSON object, with distinct keys and at most ${EGRESS_LIMITS.jsonValues} values`;
const NOT_A_QUERY = `the GraphQL request is not a query of at most ${EGRESS_LIMITS.queryTokens} tokens`;
const ALLOWED = { allowed: true, json: true } as const;

/** Completes the result of `decide`, for a rule that has a `body`. */
export function validateBody(kind: BodyKind, bytes: Uint8Array): BodyDecision {
  if (kind === "audit") return { allowed: true, json: false };
  const body = parseUnambiguous(bytes);
  if (!body) return createDenial(NOT_JSON);
  if (kind === "lfs-download") {
    return v.is(lfsDownload, body) ? ALLOWED : createDenial("the LFS batch is not a download");
  }
  if (kind === "graphql-query") {
    return v.is(graphqlQuery, body) ? ALLOWED : createDenial(NOT_A_QUERY);
  }
  return validateModelBody(kind, body, bytes.length);
}
