import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { installOnce } from "./install.ts";

const PACKAGES = {
  "@anthropic-ai/claude-code": "2.1.361",
  "@openai/codex": "0.182.0",
  "opencode-ai": "1.19.6",
};
const PROGRAMS = {
  claude: `@anthropic-ai/claude-code-linux-${process.arch}/claude`,
  codex: "@openai/codex/bin/codex.js",
  opencode: `opencode-linux-${process.arch}/bin/opencode`,
};

/**
 * Installs the agents once, and returns a directory for `toolDirs`. Their install scripts would run them
 * outside a sandbox, so the links that those make are made here.
 */
export function installAgents() {
  return installOnce("agents", PACKAGES, (prefix) => {
    rmSync(join(prefix, "bin"), { recursive: true, force: true });
    mkdirSync(join(prefix, "bin"));
    for (const [name, path] of Object.entries(PROGRAMS)) {
      symlinkSync(`../node_modules/${path}`, join(prefix, "bin", name));
      if (!existsSync(join(prefix, "bin", name))) throw new Error(`npm did not install ${path}.`);
    }
  });
}
