import { type JsonObject, walkObjects } from "../json.ts";

/** These fields contain the caller's own JSON, which a provider does not interpret. */
const OPAQUE_FIELDS = [
  "arguments",
  "input_examples",
  "input_schema",
  "metadata",
  "output_schema",
  "parameters",
  "schema",
];

/** Yields every object in `body` that the provider interprets, which excludes a tool's arguments and schemas. */
export function walkParts(body: JsonObject): Generator<JsonObject> {
  const isCall = (part: JsonObject): boolean => part !== body && asString(part.type).endsWith("tool_use");
  return walkObjects(body, (part, key) => OPAQUE_FIELDS.includes(key) || (key === "input" && isCall(part)));
}

export function asString(value: unknown): string {
  return typeof value === "string" ? value : "";
}

export function isPresent(value: unknown): boolean {
  return Array.isArray(value) ? value.length > 0 : value !== undefined && value !== null;
}
