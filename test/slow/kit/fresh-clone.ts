import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import {
  chmod,
  copyFile,
  cp,
  mkdir,
  mkdtemp,
  readFile,
  realpath,
  symlink,
  writeFile,
} from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { removeTree } from "../../../local/sandbox/root.ts";

const execFileAsync = promisify(execFile);

const IS_ROOT = process.getuid() === 0;
/** As root, a uid that has no account and owns no file. */
const USER_ID = IS_ROOT ? 54_321 : process.getuid();
/** The variables that configure registries, proxies and certificates. */
const NETWORK_VARIABLE = /^(conda|mamba)_(?!.*(prefix|exe))|proxy|_ca_|cert|ssl/i;

async function findOnPath(program) {
  return realpath((await execFileAsync("sh", ["-c", 'command -v "$0"', program])).stdout.trim());
}

/** Copies the files that a commit of the working tree would hold. */
async function copyWorkingTree(destination) {
  const { stdout } = await execFileAsync("git", ["ls-files", "-z", "-co", "--exclude-standard"]);
  const paths = stdout.split("\0").filter((path) => existsSync(path));
  await Promise.all(paths.map((path) => cp(path, join(destination, path))));
}

/** Copies this user's registry settings, which the other user may be unable to read. */
async function copyRegistrySettings(home) {
  for (const name of [".npmrc", ".condarc", ".mambarc"]) {
    const path = join(process.env.HOME, name);
    if (existsSync(path)) await writeFile(join(home, name), await readFile(path), { mode: 0o600 });
  }
}

/**
 * Creates a clone with nothing installed, which belongs to an unprivileged user with an empty home directory, on a
 * system that has neither bubblewrap nor tini.
 */
export async function createFreshClone() {
  const baseDirectory = await mkdtemp("/var/tmp/substrate-clone-");
  await chmod(baseDirectory, 0o711);
  const home = join(baseDirectory, "home");
  const directory = join(home, "substrate");
  const [nodeBin, micromambaBin] = [join(home, "node/bin"), join(home, "micromamba")];
  await copyWorkingTree(directory);
  await copyRegistrySettings(home);
  await Promise.all([nodeBin, micromambaBin].map((path) => mkdir(path, { recursive: true })));
  await symlink(process.execPath, join(nodeBin, "node"));
  await symlink(await findOnPath("npm"), join(nodeBin, "npm"));
  await copyFile(await findOnPath("micromamba"), join(micromambaBin, "micromamba"));
  if (IS_ROOT) await execFileAsync("chown", ["-hR", `${USER_ID}:${USER_ID}`, home]);
  const networkEnv = Object.entries(process.env).filter(
    ([name]) => NETWORK_VARIABLE.test(name) || /^npm_config_(.*registry|cafile)$/i.test(name),
  );

  /** Runs a shell command as that user, and returns `{ code, stdout, stderr }`. */
  async function runCommand(command, { hasMicromamba = true, hiddenPrograms = [] } = {}) {
    const whiteoutDirectory = await mkdtemp(join(baseDirectory, "whiteouts-"));
    await chmod(whiteoutDirectory, 0o755);
    const env = {
      ...Object.fromEntries(networkEnv),
      HOME: home,
      PATH: [nodeBin, ...(hasMicromamba ? [micromambaBin] : []), "/usr/bin", "/bin"].join(":"),
      HIDDEN_PROGRAMS: ["bwrap", "tini", "micromamba", ...hiddenPrograms].join(" "),
    };
    const args = [
      ...(IS_ROOT ? ["--mount"] : ["--mount", "--map-root-user"]),
      ...[
        join(import.meta.dirname, "unprivileged.sh"),
        whiteoutDirectory,
        String(USER_ID),
        "sh",
        "-c",
        command,
      ],
    ];
    const {
      code = 0,
      stdout,
      stderr,
    } = await execFileAsync("unshare", args, { cwd: directory, env }).catch((error) => error);
    return { code, stdout, stderr };
  }

  return { directory, runCommand, remove: () => removeTree(baseDirectory) };
}
