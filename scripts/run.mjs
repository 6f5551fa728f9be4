// Sets the project up, then runs a command with its packages on PATH.
// Usage: node scripts/run.mjs [--test-tools] COMMAND [ARGUMENT]...
// Set-up needs no dependency, and is plain JavaScript, since it also runs from node_modules.
import assert from "node:assert";
import { join } from "node:path";
import { ensureDashboard } from "./setup/dashboard.mjs";
import { ensurePackages } from "./setup/packages.mjs";
import { prependToPath, ROOT } from "./setup/paths.mjs";
import { ensureSandboxPrograms, ensureTestPrograms } from "./setup/programs.mjs";
import { setUp } from "./setup/set-up.mjs";

const args = process.argv.slice(2);
const needsTestTools = args[0] === "--test-tools";

setUp(() => {
  ensurePackages();
  prependToPath(join(ROOT, "node_modules/.bin"));
  ensureSandboxPrograms();
  if (needsTestTools) ensureTestPrograms();
  ensureDashboard();
});
// npm cannot pass on a SIGKILL, so the kernel sends the command SIGTERM when npm exits.
const command = ["setpriv", "--pdeathsig", "TERM", ...args.slice(needsTestTools ? 1 : 0)];
assert(process.execve, "this platform cannot replace a process");
process.execve("/usr/bin/env", ["env", ...command]);
