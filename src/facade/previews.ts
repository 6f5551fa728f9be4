import type { Sandbox } from "../client/sandbox.ts";
import { unwrap } from "../client/unwrap.ts";
import type { Preview } from "../contract/index.ts";

/** Reuses a preview of `port` that has over half of `ttlMs` left, so that repeated calls do not reach `previewsPerKey`. */
export async function getOrCreatePreview(
  box: Sandbox<string>,
  port: number,
  ttlMs: number,
): Promise<Preview> {
  const { previews } = unwrap(await box.listPreviews());
  const reusable = previews.findLast(
    (preview): preview is Preview =>
      preview.port === port && "url" in preview && preview.expiresAt > Date.now() + ttlMs / 2,
  );
  return reusable ?? unwrap(await box.createPreview(port, { ttlMs })).preview;
}
