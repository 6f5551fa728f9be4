import { MINUTE_MS, withTimeout } from "./time.ts";

/** For a call that carries no object's bytes. */
export const R2_TIMEOUT_MS: number = MINUTE_MS;
export const KEYS_PER_DELETE = 1000;

export async function deleteObjects(bucket: Pick<R2Bucket, "delete">, keys: string[]): Promise<void> {
  if (keys.length > 0) await withTimeout(R2_TIMEOUT_MS, () => bucket.delete(keys));
}
