import { sendJson } from "./harness.ts";

const encodeJwtPart = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
export const UPLOAD_JWT = `${encodeJwtPart({ alg: "none" })}.${encodeJwtPart({ exp: 4_000_000_000 })}.upload`;

export const DATABASES = {
  staging: "11111111-1111-4111-8111-111111111111",
  production: "22222222-2222-4222-8222-222222222222",
};

/** Sends the responses that wrangler needs to deploy a new Worker with assets, and to query a database. */
export function handleCloudflareApi({ method, url, body }, response) {
  const path = url.split("?")[0];
  const sendResult = (result) => sendJson(response, { success: true, errors: [], messages: [], result });
  if (path.endsWith("/assets-upload-session")) {
    return sendResult({
      jwt: UPLOAD_JWT,
      buckets: [Object.values(JSON.parse(body).manifest).map(({ hash }) => hash)],
    });
  }
  if (path.includes("/assets/upload")) return sendResult({ jwt: "assets-complete" });
  if (path.endsWith("/subdomain"))
    return sendResult({ subdomain: "acme", enabled: true, previews_enabled: true });
  if (path.endsWith("/query")) return sendResult([{ results: [], success: true, meta: { duration: 1 } }]);
  if (method !== "GET") return sendResult({ id: "site", deployment_id: "0".repeat(32), startup_time_ms: 1 });
  sendJson(response, { success: false, errors: [{ code: 10007, message: "no such Worker" }] }, 404);
}
