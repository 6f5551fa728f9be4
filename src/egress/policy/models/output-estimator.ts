import { Buffer } from "node:buffer";
import { EGRESS_LIMITS } from "../../limits.ts";
import { isObject, type JsonObject, walkObjects } from "../json.ts";
import { asString } from "./content.ts";

const TEXT_FIELDS = ["text", "partial_json", "content", "refusal", "arguments"];
const REASONING_FIELDS = ["thinking", "reasoning", "reasoning_content"];

/**
 * Estimates the output tokens of a response that has not reported them. Text is counted as it arrives. Providers
 * bill reasoning that they hide or only summarise, so idle time is counted too, by its duration.
 */
export class OutputEstimator {
  /** The count up to the last text delta. */
  #tokens = 0;
  #reasoningTokens = 0;
  #idleSince: number;

  constructor(now: number) {
    this.#idleSince = now;
  }

  /** Returns whether `event` contained any output. */
  read(event: JsonObject, now: number): boolean {
    const deltas = getDeltas(event);
    const [textTokens, reasoningTokens] = [
      countTokens(deltas, TEXT_FIELDS),
      countTokens(deltas, REASONING_FIELDS),
    ];
    this.#reasoningTokens += reasoningTokens;
    if (textTokens) {
      this.#tokens = this.#estimateFractionalTokens(now) + textTokens;
      this.#reasoningTokens = 0;
      this.#idleSince = now + EGRESS_LIMITS.idleThresholdMs;
    }
    return Boolean(textTokens || reasoningTokens);
  }

  estimateTokens(now: number): number {
    return Math.ceil(this.#estimateFractionalTokens(now));
  }

  #estimateFractionalTokens(now: number): number {
    const idleSeconds = (now - this.#idleSince) / 1000;
    return this.#tokens + Math.max(this.#reasoningTokens, idleSeconds * EGRESS_LIMITS.idleTokensPerSecond);
  }
}

function countTokens(deltas: readonly JsonObject[], fields: readonly string[]): number {
  let tokens = 0;
  for (const delta of deltas) {
    for (const name of fields) {
      const text = asString(delta[name]);
      if (text) tokens += Math.max(1, Buffer.byteLength(text) / EGRESS_LIMITS.bytesPerToken);
    }
  }
  return tokens;
}

/**
 * The delta is an object in the Messages API, a string in the Responses API, and one object per choice in a
 * chat completion.
 */
function getDeltas({ type, delta, choices }: JsonObject): JsonObject[] {
  if (typeof delta === "string")
    return [asString(type).includes("reasoning") ? { reasoning: delta } : { text: delta }];
  const deltas = Array.isArray(choices) ? choices.filter(isObject).map((choice) => choice.delta) : [delta];
  return deltas.filter(isObject).flatMap((object) => [...walkObjects(object)]);
}
