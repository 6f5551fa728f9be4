// Builds the production Worker as a deploy would, without an account or Docker. Fails on any warning,
// and on any module that is meant for local use.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolvePackagePath } from "../local/paths.ts";

const METAFILE = "dist/worker/metafile.json";

const { status, stdout, stderr } = spawnSync(
  "wrangler",
  ["deploy", "--dry-run", "--containers-rollout=none", "--outdir=dist/worker", `--metafile=${METAFILE}`],
  { cwd: resolvePackagePath(), encoding: "utf8", env: { ...process.env, WRANGLER_SEND_METRICS: "false" } },
);
console.log(stdout + stderr);
if (status !== 0) throw new Error(`wrangler deploy --dry-run exited with status ${status}.`);
if (/warning|deprecat/i.test(stdout + stderr)) throw new Error("The dry run printed a warning.");

const modules = Object.keys(JSON.parse(readFileSync(resolvePackagePath(METAFILE), "utf8")).inputs);
const localModules = modules.filter((path) => /^(local|cli|test|bench|scripts|examples)\//.test(path));
if (localModules.length > 0)
  throw new Error(`The bundle contains local-only modules: ${localModules.join(", ")}.`);
if (!modules.includes("src/index.ts")) throw new Error(`${METAFILE} does not list the Worker's entry.`);
console.log(`The bundle's ${modules.length} modules contain nothing from the local stack.`);
