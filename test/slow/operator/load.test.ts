import { expect, test } from "vitest";
import { runLoad } from "../../sim/load.ts";
import { loadProduct } from "../../sim/product.ts";

/** About what Cloudflare lets one object serve. */
const MAX_REQUESTS_PER_SECOND = 1000;

test("750 simulated sandboxes each run a command a second, no object nears its limit, and the Feed has every event", async () => {
  const product = await loadProduct(undefined, { withFeed: true });
  const { requestsPerSecond, commands, lostEvents } = await runLoad(product, { sandboxes: 750, seconds: 6 });
  for (const [name, { steady, busiestSecond }] of Object.entries(requestsPerSecond)) {
    expect(steady, name).toBeLessThan(MAX_REQUESTS_PER_SECOND / 2);
    expect(busiestSecond, name).toBeLessThan(MAX_REQUESTS_PER_SECOND);
  }
  expect(commands.ran).toBeGreaterThan(750 * 6);
  expect([commands.inFeed, lostEvents]).toEqual([commands.ran, 0]);
});
