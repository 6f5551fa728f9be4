import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ensureInstalled, runInstaller } from "./lock.mjs";
import { isOnPath, TOOLS_DIR } from "./paths.mjs";

/**
 * Replaces `prefix` with a new installation of conda-forge packages, if micromamba is on PATH.
 * @param {string} prefix
 * @param {string[]} packages
 * @returns {boolean} whether it succeeded
 */
export function installFromCondaForge(prefix, packages) {
  if (!isOnPath("micromamba")) return false;
  rmSync(prefix, { recursive: true, force: true });
  const options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"];
  return runInstaller("micromamba", ["create", ...options, ...packages]);
}

/**
 * Installs conda-forge packages into `.tools/NAME`, unless a complete installation there has `program`.
 * @param {string} name
 * @param {string} program
 * @param {string[]} packages
 * @returns {string} the prefix
 */
export function ensureCondaPrefix(name, program, packages) {
  const prefix = join(TOOLS_DIR, name);
  ensureInstalled(
    name,
    () => existsSync(join(prefix, "bin", program)),
    () => {
      if (!installFromCondaForge(prefix, packages))
        throw new Error(`Could not install ${packages.join(", ")} from conda-forge. Is micromamba on PATH?`);
    },
  );
  return prefix;
}

/** @returns {boolean} */
export function canInstallFromDebian() {
  return process.getuid?.() === 0 && isOnPath("apt-get");
}

/**
 * @param {string[]} packages
 * @param {boolean} isRetry apt refuses to run after an interrupted dpkg, until that has configured its packages
 * @returns {boolean} whether it succeeded
 */
export function installFromDebian(packages, isRetry) {
  if (isRetry) runInstaller("dpkg", ["--configure", "--pending"]);
  runInstaller("apt-get", ["update", "-qq"]);
  return runInstaller("apt-get", ["install", "-qq", "--yes", "--no-install-recommends", ...packages]);
}

/**
 * Extracts one Debian package, without its dependencies, into `directory`. It needs no root: apt keeps its package
 * index in `.tools/`.
 * @param {string} directory
 * @param {string} packageName
 * @returns {boolean} whether it succeeded
 */
export function extractFromDebian(directory, packageName) {
  if (!isOnPath("apt-get")) return false;
  const aptDirectory = join(TOOLS_DIR, "apt");
  const options = ["-qq", "-o", `Dir::State::Lists=${aptDirectory}`, "-o", `Dir::Cache=${aptDirectory}`];
  rmSync(directory, { recursive: true, force: true });
  for (const path of [directory, join(aptDirectory, "partial")]) mkdirSync(path, { recursive: true });
  // One unreachable source fails the update, although the package may come from another.
  runInstaller("apt-get", [...options, "update"]);
  return (
    runInstaller("apt-get", [...options, "download", packageName], directory) &&
    runInstaller("dpkg-deb", ["--extract", ...readdirSync(directory), "."], directory)
  );
}
