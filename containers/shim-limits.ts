/** Cloudflare's shim fails a restore once a disk of `totalBytes` has less than this free: 5%, and at most 256 MiB. */
export function getMinFreeBytes(totalBytes: number): number {
  return Math.min(Math.floor(totalBytes / 20), 256 * 1024 * 1024);
}
