import type * as genaiPrices from "@pydantic/genai-prices";

export type { ModelInfo, Usage } from "@pydantic/genai-prices";

/** The published prices and usage formats, as bundled with this release. Nothing is fetched. */
export type PriceList = Pick<typeof genaiPrices, "calcPrice" | "extractUsage" | "findProvider">;

/** The list is 1.8 MB of data, so only an isolate that meters a call builds it. */
export function loadPriceList(): Promise<PriceList> {
  return import("@pydantic/genai-prices");
}
