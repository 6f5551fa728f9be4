import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, lstatSync, mkdirSync, mkdtempSync, renameSync, rmSync, statfsSync } from "node:fs";
import { constants } from "node:os";
import { dirname, join } from "node:path";
import { finished } from "node:stream/promises";
import { getMinFreeBytes } from "../../containers/shim-limits.ts";
import { unpack } from "./archiver.ts";
import { requireReplaceable } from "./directories.ts";
import { createFileError } from "./frames.ts";
import { BackupError, download } from "./gateway.ts";

export interface RestoreRequest {
  gateway: string;
  dir: string;
  size: number;
  sha256: string;
}

/** Unpacks beside the target, and replaces it only after the archive is verified and `confirm` resolves. */
export async function restore(request: RestoreRequest, confirm: () => Promise<void>): Promise<void> {
  if (lstatSync(request.dir, { throwIfNoEntry: false })) requireReplaceable(request.dir);
  const staging = mkdtempSync(join(dirname(request.dir), ".sandbox-restore-"));
  process.on("exit", () => removeStagingDirectory(staging));
  const restored = join(staging, "new");
  mkdirSync(restored);
  await unpackVerified(request, restored);
  requireFreeSpace(restored);
  await confirm();
  if (existsSync(request.dir)) renameSync(request.dir, join(staging, "old"));
  renameSync(restored, request.dir);
}

function removeStagingDirectory(path: string): void {
  try {
    rmSync(path, { recursive: true, force: true, maxRetries: 5 });
  } catch {
    // Unlike `rmSync`, `rm` removes entries whose absolute paths exceed `PATH_MAX`.
    spawnSync("rm", ["-rf", "--", path]);
  }
}

function requireFreeSpace(directory: string): void {
  const { bavail, blocks, bsize } = statfsSync(directory);
  const minFreeBytes = getMinFreeBytes(blocks * bsize);
  if (bavail * bsize < minFreeBytes)
    throw createFileError(
      constants.errno.ENOSPC,
      `No space left on device: the restore leaves ${bavail * bsize} bytes free, expected at least ${minFreeBytes}`,
    );
}

async function unpackVerified({ gateway, size, sha256 }: RestoreRequest, directory: string): Promise<void> {
  const archive = await download(gateway, size);
  const tar = unpack(directory);
  const hash = createHash("sha256");
  // If tar exits early, the rest is still hashed, to distinguish a corrupt archive from a full disk.
  tar.process.stdin.on("error", () => {}).on("close", () => archive.resume());
  archive.on("data", (chunk) => hash.update(chunk)).pipe(tar.process.stdin);
  await finished(archive).catch((error: Error) => {
    throw new BackupError("transfer", error.message);
  });
  const failure = await tar.failure;
  const actualSha256 = hash.digest("hex");
  if (actualSha256 !== sha256)
    throw new BackupError("integrity", `the archive's SHA-256 is ${actualSha256}, expected ${sha256}`);
  if (failure) throw failure;
}
