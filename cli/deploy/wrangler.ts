import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";

export type WranglerResult = { ok: boolean; stdout: string; stderr: string };

/** With `shown`, wrangler uses this process's terminal, and the result holds no output. */
export type Wrangler = (
  args: string[],
  options: { cwd: string; inheritStdio?: boolean; env?: Record<string, string> },
) => Promise<WranglerResult>;

/** Runs the wrangler that this package depends on. */
export const runWrangler: Wrangler = async (args, { cwd, inheritStdio, env }) => {
  const manifest = createRequire(import.meta.url).resolve("wrangler/package.json");
  const child = spawn(process.execPath, [join(dirname(manifest), "bin/wrangler.js"), ...args], {
    cwd,
    env: { ...process.env, ...env },
    stdio: inheritStdio ? "inherit" : ["ignore", "pipe", "pipe"],
  });
  const [stdout, stderr, [code]] = await Promise.all([
    child.stdout ? text(child.stdout) : "",
    child.stderr ? text(child.stderr) : "",
    once(child, "close"),
  ]);
  return { ok: code === 0, stdout, stderr };
};
