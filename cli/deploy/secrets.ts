import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

export function generateSecret(): string {
  return randomBytes(32).toString("hex");
}

/** Cloudflare never shows a secret again, so the admin token is kept beside the configuration. */
export function getTokenPath(configPath: string, workerName: string): string {
  return join(dirname(configPath), ".substrate", `${workerName}.token`);
}

export async function readToken(path: string): Promise<string | undefined> {
  return existsSync(path) ? (await readFile(path, "utf8")).trim() : undefined;
}

export async function saveToken(path: string, token: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await writeFile(join(dirname(path), ".gitignore"), "*\n");
  await writeFile(path, `${token}\n`, { mode: 0o600 });
}
