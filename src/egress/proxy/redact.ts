import { SecretMasker } from "../../runtime/secret-masker.ts";
import { EGRESS_LIMITS } from "../limits.ts";
import type { ByteStream } from "./streams.ts";

const REDACTED = "[redacted]";
/** Shorter text is likelier to be in a download by chance than to be an echo. */
const MIN_SECRET_CHARS_ON_SUCCESS = 8;

export function redactHeaders(headers: Headers, encodings: readonly string[]): Headers {
  const mask = (text: string): string =>
    encodings.reduce((masked, secret) => masked.replaceAll(secret, REDACTED), text);
  return new Headers([...headers].map(([name, value]) => [name, mask(value)]));
}

/** Returns the decoded body, and changes `headers` to match. Throws on an encoding that the gateway did not request. */
export function decodeBody(body: ByteStream, headers: Headers): ByteStream {
  const encoding = headers.get("content-encoding")?.toLowerCase() ?? "identity";
  if (encoding === "identity") return body;
  if (encoding !== "gzip")
    throw new Error(
      `cannot redact the response body: Content-Encoding is "${encoding.slice(0, EGRESS_LIMITS.labelChars)}", expected gzip or identity`,
    );
  headers.delete("content-encoding");
  headers.delete("content-length");
  return body.pipeThrough(new DecompressionStream("gzip"));
}

/**
 * Overwrites a secret that an origin echoes in a body. The replacement has the secret's length, so that
 * `content-length` and git's packet lines stay valid.
 */
export function createRedactor(encodings: readonly string[], isSuccess: boolean): SecretMasker {
  return new SecretMasker(
    encodings.filter(({ length }) => !isSuccess || length >= MIN_SECRET_CHARS_ON_SUCCESS),
    (byteLength) => (byteLength >= REDACTED.length ? REDACTED : "").padEnd(byteLength, "*"),
  );
}
