import { createHash } from "node:crypto";
import { pack } from "./archiver.ts";
import { requireDirectory } from "./directories.ts";
import { BackupError, type Part, uploadPart } from "./gateway.ts";

/** As in Cloudflare's shim. */
const PART_BYTES = 16 * 1024 * 1024;
const MAX_UPLOADS_IN_FLIGHT = 16;

export interface BackupRequest {
  gateway: string;
  dir: string;
  exclude: string[];
  gitignore: boolean;
}

export async function backUp(
  request: BackupRequest,
): Promise<{ size: number; sha256: string; parts: Part[] }> {
  if (request.gitignore) throw new BackupError("protocol", "the local shim does not support gitignore: true");
  requireDirectory(request.dir);
  const tar = pack(request.dir, request.exclude);
  const hash = createHash("sha256");
  const uploads: Promise<Part>[] = [];
  let size = 0;
  let part: Buffer[] = [];
  const flushPart = async (): Promise<void> => {
    const upload = uploadPart(request.gateway, uploads.length + 1, part);
    // A rejection is reported when the upload is awaited.
    upload.catch(() => {});
    uploads.push(upload);
    part = [];
    await uploads.at(-MAX_UPLOADS_IN_FLIGHT);
  };

  for await (const chunk of tar.process.stdout as AsyncIterable<Buffer>) {
    hash.update(chunk);
    const availableBytes = PART_BYTES - (size % PART_BYTES);
    size += chunk.length;
    part.push(chunk.subarray(0, availableBytes));
    if (chunk.length >= availableBytes) await flushPart();
    if (chunk.length > availableBytes) part.push(chunk.subarray(availableBytes));
  }
  const failure = await tar.failure;
  if (failure) throw failure;
  if (part.length > 0) await flushPart();
  return { size, sha256: hash.digest("hex"), parts: await Promise.all(uploads) };
}
