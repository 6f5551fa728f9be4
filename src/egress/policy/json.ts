import { EGRESS_LIMITS } from "../limits.ts";

const [QUOTE, BACKSLASH, COLON, COMMA, BRACE, BRACKET] = new TextEncoder().encode('"\\:,{[');

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Undefined unless `text` is JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function parseObject(text: string): JsonObject | undefined {
  const value = parseJson(text);
  return isObject(value) ? value : undefined;
}

/**
 * Refuses a repeated key, because the origin's parser might keep the other value. Refuses too many
 * values before parsing, because small ones take far more memory than bytes.
 */
export function parseUnambiguous(bytes: Uint8Array): JsonObject | undefined {
  const { keys, values } = countJsonItems(bytes);
  const value = values <= EGRESS_LIMITS.jsonValues && parseObject(new TextDecoder().decode(bytes));
  if (!value) return undefined;
  return keys === walkObjects(value).reduce((sum, object) => sum + Object.keys(object).length, 0)
    ? value
    : undefined;
}

export function countJsonItems(json: Uint8Array): { keys: number; values: number } {
  let [keys, values, inString] = [0, 0, false];
  for (let index = 0; index < json.length; index++) {
    const byte = json[index];
    if (byte === BACKSLASH) index++;
    else if (byte === QUOTE) inString = !inString;
    else if (!inString && byte === COLON) keys++;
    else if (!inString && (byte === COMMA || byte === BRACE || byte === BRACKET)) values++;
  }
  return { keys, values };
}

/** Yields every object at any depth, without recursion. It skips the value of each key for which `shouldSkip` is true. */
export function* walkObjects(
  root: JsonObject,
  shouldSkip?: (parent: JsonObject, key: string) => boolean,
): Generator<JsonObject> {
  const pending: (JsonObject | unknown[])[] = [root];
  const enqueue = (child: unknown): unknown =>
    (isObject(child) || Array.isArray(child)) && pending.push(child);
  for (let next = pending.pop(); next; next = pending.pop()) {
    if (Array.isArray(next)) {
      next.forEach(enqueue);
      continue;
    }
    yield next;
    for (const key of Object.keys(next)) if (!shouldSkip?.(next, key)) enqueue(next[key]);
  }
}

export function encodeJson(value: JsonObject): Uint8Array {
  return new TextEncoder().encode(JSON.stringify(value));
}
