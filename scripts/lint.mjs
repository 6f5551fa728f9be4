// Runs Biome, and ShellCheck on every shell script. Start it through run.mjs, which puts both on PATH.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { ensureShellCheck } from "./setup/programs.mjs";
import { setUp } from "./setup/set-up.mjs";

setUp(ensureShellCheck);
const listFiles = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.sh", ".ci/run"];
const shellScripts = execFileSync("git", listFiles, { encoding: "utf8" }).split("\0").filter(existsSync);
const results = [
  spawnSync("biome", ["check", "--error-on-warnings", ...process.argv.slice(2)], { stdio: "inherit" }),
  spawnSync("shellcheck", shellScripts, { stdio: "inherit" }),
];
process.exitCode = results.every(({ status }) => status === 0) ? 0 : 1;
