import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ensureInstalled, runInstaller } from "./lock.mjs";
import { ROOT } from "./paths.mjs";

/** Overrides what an outer `npm pack --dry-run` or `npm install --global` passes on in the environment. */
const INHERITED_OPTIONS = ["--include=dev", "--dry-run=false", "--global=false"];

/**
 * Installs the locked packages, unless npm's own record shows that they are there.
 * @returns {void}
 */
export function ensurePackages() {
  ensureInstalled("packages", hasLockedPackages, () => {
    // Unlike `npm install`, this does not keep a partly extracted package.
    if (!runInstaller("npm", ["ci", ...INHERITED_OPTIONS, "--no-audit", "--no-fund"]))
      throw new Error(`\`npm ci\` failed in ${ROOT}.`);
  });
}

/** @returns {boolean} */
function hasLockedPackages() {
  const installed = readPackages("node_modules/.package-lock.json");
  return Object.entries(readPackages("package-lock.json")).every(
    ([path, { version, optional }]) => path === "" || optional || installed[path]?.version === version,
  );
}

/**
 * @param {string} lockFile
 * @returns {Record<string, { version: string, optional?: boolean }>} nothing if the file is missing or partly written
 */
function readPackages(lockFile) {
  try {
    return JSON.parse(readFileSync(join(ROOT, lockFile), "utf8")).packages;
  } catch {
    return {};
  }
}
