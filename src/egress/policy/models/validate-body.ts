import { createDenial, type Denied } from "../decide.ts";
import { encodeJson, type JsonObject } from "../json.ts";
import type { BodyKind } from "../rule.ts";
import { removeProviderTools, usesProviderNetwork } from "./provider-tools.ts";
import { type ModelRequest, parseModelRequest } from "./request.ts";

export type ModelCall = {
  /** Absent if the provider charges nothing. */
  request?: ModelRequest;
  /** The types of the tools that were removed, and the body to send in place of the sandbox's. */
  removed?: { tools: string[]; body: Uint8Array };
};

/** May mutate `body`. */
export function validateModelBody(
  kind: BodyKind,
  body: JsonObject,
  sizeBytes: number,
): { allowed: true; json: true; call: ModelCall } | Denied {
  const tools = removeProviderTools(body);
  if (!tools || usesProviderNetwork(body)) {
    return createDenial("the request asks the model's provider to run a tool or fetch a URL");
  }
  const request = kind === "token-count" ? undefined : parseModelRequest(body, sizeBytes, kind === "model");
  if (typeof request === "string") return createDenial(`the request's ${request} is missing or malformed`);
  const removed = tools.length > 0 ? { tools, body: encodeJson(body) } : undefined;
  return { allowed: true, json: true, call: { request, removed } };
}
