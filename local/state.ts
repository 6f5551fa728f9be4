import { spawnSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { closeSync, existsSync, openSync } from "node:fs";
import { appendFile, mkdir, mkdtemp, readFile, realpath, rename, writeFile } from "node:fs/promises";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { removeTree } from "./sandbox/root.ts";

/** Unlike /tmp, this is on disk everywhere, and workspaces can be large. */
const DISK_TEMP_DIR = process.env.TMPDIR ?? "/var/tmp";

interface Secrets {
  TICKET_SECRET: string;
  ADMIN_TOKEN: string;
}

/** A state directory, locked by one stack at a time. */
export interface State {
  directory: string;
  /** Holds the files that are deleted when this stack stops. */
  tempDir: string;
  engineSocket: string;
  secrets: Secrets;
  release(): Promise<void>;
}

/** Without `stateDir`, creates a temporary directory that `release` removes. */
export async function openState(stateDir: string | undefined): Promise<State> {
  if (stateDir) await mkdir(stateDir, { recursive: true, mode: 0o700 });
  const directory = await realpath(stateDir ?? (await mkdtemp(join(DISK_TEMP_DIR, "substrate-"))));
  const lock = await acquireLock(directory);
  const tempDir = join(directory, "substrate-scratch");
  if (existsSync(tempDir)) await removeTree(tempDir);
  await mkdir(tempDir, { mode: 0o700 });
  if (stateDir) await ignoreStateInGit(directory);
  // A raw descriptor: Node closes an unreferenced `FileHandle`, which would invalidate `engineSocket`.
  const tempDirFd = openSync(tempDir, "r");
  // Ctrl-C ends the process without a `release`. A persistent directory is cleaned up by its next stack instead.
  const removeAtExit = (): void => void spawnSync("rm", ["-rf", directory]);
  if (!stateDir) process.once("exit", removeAtExit);
  return {
    directory,
    tempDir,
    // A socket's path is limited to 107 bytes. This path is short at any directory depth.
    engineSocket: `/proc/${process.pid}/fd/${tempDirFd}/engine.sock`,
    secrets: await loadSecrets(join(directory, "secrets.json")),
    async release(): Promise<void> {
      process.off("exit", removeAtExit);
      closeSync(tempDirFd);
      await removeTree(stateDir ? tempDir : directory);
      await once(lock.close(), "close");
    },
  };
}

/** The kernel frees an abstract socket when its process ends, so a crash leaves no stale lock. */
async function acquireLock(directory: string): Promise<Server> {
  const name = `\0substrate-${createHash("sha256").update(directory).digest("hex")}`;
  const lock = createServer((socket) => socket.destroy()).unref();
  await once(lock.listen(name), "listening").catch((cause) => {
    throw new Error(`Another stack is using ${directory}. Stop it, or choose another state directory.`, {
      cause,
    });
  });
  return lock;
}

/** Names each entry and keeps an existing file's patterns, since `directory` may also hold the user's files. */
async function ignoreStateInGit(directory: string): Promise<void> {
  const path = join(directory, ".gitignore");
  const existing = existsSync(path) ? await readFile(path, "utf8") : undefined;
  const patterns = "/secrets.json*\n/storage/\n/substrate-scratch/\n";
  if (!existing?.includes(patterns))
    await appendFile(path, `${existing === undefined ? "/.gitignore" : ""}\n${patterns}`);
}

async function loadSecrets(path: string): Promise<Secrets> {
  if (existsSync(path)) return JSON.parse(await readFile(path, "utf8"));
  const secrets = {
    TICKET_SECRET: randomBytes(32).toString("hex"),
    ADMIN_TOKEN: randomBytes(32).toString("hex"),
  };
  await writeFile(`${path}.new`, JSON.stringify(secrets), { mode: 0o600 });
  await rename(`${path}.new`, path);
  return secrets;
}
