import { Hono } from "hono";
import * as v from "valibot";
import { getFeedStub, inspectPools } from "../actors/addresses.ts";
import type { PageRequest } from "../actors/feed/api.ts";
import { FEED_LIMITS } from "../actors/feed/limits.ts";
import type { Subscription } from "../actors/feed/subscribers.ts";
import { poolSchema } from "../config/images.ts";
import { EVENT_TYPES, type FeedFilter } from "../contract/feed.ts";
import { appendValue } from "../contract/fields.ts";
import { LIMITS } from "../contract/limits.ts";
import { keySchema } from "../contract/schemas.ts";
import { MINUTE_MS, withTimeout } from "../runtime/time.ts";
import { type App, type AppContext, requireWebSocketUpgrade } from "./context.ts";
import { getHealth } from "./health.ts";
import { createIntegerSchema, parseConsumerQuery, parseQuery } from "./inputs.ts";
import { renderMetrics } from "./metrics.ts";

const DEFAULT_HISTORY_MINUTES = 60;
const DEFAULT_PAGE_ROWS = 100;

const typesSchema = v.pipe(
  v.string(),
  v.transform((text) =>
    text
      .toLowerCase()
      .split(/[\s,]+/)
      .filter(Boolean),
  ),
  v.array(v.picklist(EVENT_TYPES, appendValue(`must be one of ${EVENT_TYPES.join(", ")}`))),
);

export const feedRoutes: Hono<App> = new Hono<App>()
  .get("/feed", (c) => {
    const subscription: Subscription = {
      filter: parseFeedFilter(c),
      after: parseQuery(c, "after", createIntegerSchema(0)),
      expiresAt: c.var.operator.expiresAt,
      session: c.var.operator.session,
    };
    requireWebSocketUpgrade(c);
    // A new request, so that none of the client's headers or parameters reach partyserver.
    const search = new URLSearchParams({ subscription: JSON.stringify(subscription) });
    return getFeedStub(c.env).fetch(`https://feed/?${search}`, { headers: { upgrade: "websocket" } });
  })
  .get("/history", async (c) => {
    const minutes = parseQuery(c, "minutes", createIntegerSchema(1, FEED_LIMITS.historyMs / MINUTE_MS));
    return Response.json(await getFeedStub(c.env).history((minutes ?? DEFAULT_HISTORY_MINUTES) * MINUTE_MS));
  })
  .get("/events", async (c) =>
    Response.json(await getFeedStub(c.env).events(parseFeedFilter(c), parsePageRequest(c))),
  )
  .get("/actions", async (c) => Response.json(await getFeedStub(c.env).actions(parsePageRequest(c))))
  .get("/metrics", async (c) => {
    const [pools, totals, health] = await Promise.all([
      inspectPools(c.env),
      withTimeout(FEED_LIMITS.snapshotTimeoutMs, async () => getFeedStub(c.env).statistics()).catch(
        () => undefined,
      ),
      getHealth(c.env),
    ]);
    const headers = { "content-type": "text/plain; version=0.0.4; charset=utf-8" };
    return c.body(renderMetrics({ pools, totals, health, now: Date.now() }), 200, headers);
  });

function parseFeedFilter(c: AppContext): FeedFilter {
  return {
    pool: parseQuery(c, "pool", poolSchema),
    consumer: parseConsumerQuery(c),
    key: parseQuery(c, "key", keySchema),
    types: parseQuery(c, "types", typesSchema),
  };
}

function parsePageRequest(c: AppContext): PageRequest {
  return {
    limit: parseQuery(c, "limit", createIntegerSchema(1, LIMITS.pageRows)) ?? DEFAULT_PAGE_ROWS,
    before: parseQuery(c, "before", createIntegerSchema(1)),
  };
}
