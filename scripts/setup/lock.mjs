import { spawnSync } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isOnPath, ROOT, TOOLS_DIR } from "./paths.mjs";

const LOCK_PATH = join(TOOLS_DIR, "setup.lock");
/** Makes the lock reentrant for child processes: `npm ci` runs the `prepare` script, which takes it too. */
const LOCK_VARIABLE = "SUBSTRATE_SETUP_LOCK";

/** @type {number | undefined} */
let lockFd;

/** @returns {boolean} whether this process or an ancestor holds the lock */
export function isSetupLockHeld() {
  return process.env[LOCK_VARIABLE] === LOCK_PATH;
}

/**
 * @param {string[]} options
 * @returns {boolean} whether flock(1) succeeded
 */
function runFlock(...options) {
  return spawnSync("flock", [...options, "3"], { stdio: ["ignore", 2, 2, lockFd] }).status === 0;
}

/**
 * Runs `action` while no other process sets this project up. The kernel releases the lock if its holder is killed.
 * On a system without flock(1), such as macOS, there is no mutual exclusion.
 * @param {() => void} action
 * @returns {void}
 */
export function withSetupLock(action) {
  if (isSetupLockHeld()) {
    action();
    return;
  }
  mkdirSync(TOOLS_DIR, { recursive: true });
  lockFd = openSync(LOCK_PATH, "a");
  try {
    if (isOnPath("flock") && !runFlock("--nonblock")) {
      console.error(`Waiting for another set-up to release ${LOCK_PATH}`);
      if (!runFlock()) throw new Error(`flock could not lock ${LOCK_PATH}.`);
    }
    process.env[LOCK_VARIABLE] = LOCK_PATH;
    action();
  } finally {
    delete process.env[LOCK_VARIABLE];
    // Explicit, since a daemon that an installer started may have inherited the descriptor.
    runFlock("--unlock");
    closeSync(lockFd);
    lockFd = undefined;
  }
}

/**
 * Runs `install` under the lock, unless `isInstalled` holds and the last installation of `name` was completed.
 * @param {string} name
 * @param {() => boolean} isInstalled
 * @param {(isRetry: boolean) => void} install throws on failure. With `isRetry`, existing files may be incomplete.
 * @returns {void}
 */
export function ensureInstalled(name, isInstalled, install) {
  const markerPath = join(TOOLS_DIR, `${name}.incomplete`);
  // In this order, since the marker is created before any file that `isInstalled` sees.
  const isComplete = () => isInstalled() && !existsSync(markerPath);
  if (isComplete()) return;
  withSetupLock(() => {
    if (isComplete()) return;
    const isRetry = existsSync(markerPath);
    writeFileSync(markerPath, "");
    install(isRetry);
    rmSync(markerPath);
  });
}

/**
 * Runs an installer, which inherits the lock, so that it stays held if only this process is killed. The output goes
 * to stderr, since stdout belongs to the command being set up.
 * @param {string} program
 * @param {string[]} args
 * @param {string} cwd
 * @returns {boolean} whether it succeeded
 */
export function runInstaller(program, args, cwd = ROOT) {
  console.error(`Setting up: ${program} ${args.join(" ")}`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  return spawnSync(program, args, { cwd, env, stdio: ["ignore", 2, 2, lockFd ?? "ignore"] }).status === 0;
}
