import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { createInterface } from "node:readline";
import { SAVE_SANDBOXES_PATH, type SaveProgress } from "./workers/save-protocol.ts";

/** Has the stack's Worker refuse new requests, and save and stop every sandbox. */
export async function saveSandboxes(
  { url, token }: { url: string; token: string },
  onProgress: (progress: SaveProgress) => void,
): Promise<void> {
  // Not `fetch`, whose 300 s timeout a large workspace can exceed.
  const options = { method: "POST", headers: { authorization: `Bearer ${token}` }, agent: false };
  const sent = request(url + SAVE_SANDBOXES_PATH, options).end();
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  if (response.statusCode !== 200)
    throw new Error(`POST ${SAVE_SANDBOXES_PATH} returned status ${response.statusCode}, expected 200`);
  for await (const line of createInterface(response)) onProgress(JSON.parse(line));
}
