import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ensureInstalled } from "../../scripts/setup/lock.mjs";
import { TOOLS_DIR } from "../../scripts/setup/paths.mjs";

/** Installs packages under `.tools`, with no install script, unless that has been done. Returns the directory. */
export function installOnce(name, dependencies, finish = (_prefix) => {}) {
  const manifest = JSON.stringify({ private: true, dependencies });
  const prefix = join(TOOLS_DIR, name);
  const stamp = join(prefix, createHash("sha256").update(manifest).digest("hex"));
  ensureInstalled(
    name,
    () => existsSync(stamp),
    (isRetry) => {
      if (isRetry) rmSync(prefix, { recursive: true, force: true });
      mkdirSync(prefix, { recursive: true });
      writeFileSync(join(prefix, "package.json"), manifest);
      execFileSync("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd: prefix });
      finish(prefix);
      writeFileSync(stamp, "");
    },
  );
  return realpathSync(prefix);
}
