import { createHmac } from "node:crypto";

/** Derives a consumer's API token for a local stack without `API_TOKENS`. The result does not reveal `stackToken`. */
export function deriveApiToken(stackToken: string, consumer: string): string {
  return createHmac("sha256", stackToken).update(`api\0${consumer}`).digest("hex");
}
