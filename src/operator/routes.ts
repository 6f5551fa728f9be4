import { Hono, type Next } from "hono";
import { bodyLimit } from "hono/body-limit";
import { except } from "hono/combine";
import { HTTPException } from "hono/http-exception";
import { secureHeaders } from "hono/secure-headers";
import { writeLog } from "../actors/feed/event-log.ts";
import { describeValue } from "../contract/fields.ts";
import { getErrorMessage } from "../runtime/refusal.ts";
import { authenticate, sessionRoutes } from "./auth.ts";
import { WAIT_PATH } from "./checks/platform-probes.ts";
import { checkRoutes, handleWait } from "./checks/routes.ts";
import { consumerRoutes } from "./consumer-routes.ts";
import { type App, type AppContext, createHttpError } from "./context.ts";
import { executionRoutes } from "./execution-routes.ts";
import { handleExplain } from "./explain.ts";
import { feedRoutes } from "./feed-routes.ts";
import { getHealth, omitCheckDetails } from "./health.ts";
import { renderDashboardPage } from "./pages.ts";
import { poolRoutes } from "./pool-routes.ts";

const MAX_BODY_BYTES = 64 * 1024;

/** HSTS would apply to every name under the deployer's domain, so it is left to the deployer. */
const safeHeaders = secureHeaders({
  strictTransportSecurity: false,
  xFrameOptions: "DENY",
  referrerPolicy: "same-origin",
});

/** Serves every request that is for neither a preview nor the consumers' API. */
export const operatorApp: Hono<App> = new Hono<App>({ strict: false })
  // The headers of a WebSocket upgrade response are immutable.
  .use(except((c) => c.req.header("upgrade") !== undefined, safeHeaders, disableCaching))
  .get("/", (c) => c.redirect("/admin/"))
  .get("/health", async (c) => {
    const health = await getHealth(c.env);
    return c.json(omitCheckDetails(health), health.status === "ok" ? 200 : 503);
  })
  .get(WAIT_PATH, handleWait)
  .use("/admin/*", authenticate, bodyLimit({ maxSize: MAX_BODY_BYTES, onError: rejectLargeBody }))
  .get("/admin", renderDashboardPage)
  .get("/admin/health", async (c) => c.json(await getHealth(c.env)))
  .post("/admin/explain", handleExplain)
  .route("/admin/session", sessionRoutes)
  .route("/admin/consumers", consumerRoutes)
  .route("/admin/pools", poolRoutes)
  .route("/admin/executions", executionRoutes)
  .route("/admin", feedRoutes)
  .route("/admin", checkRoutes)
  .notFound((c) =>
    c.json({ error: `there is no ${c.req.method} route for the path: ${describeValue(c.req.path)}` }, 404),
  )
  .onError(handleError);

async function disableCaching(c: AppContext, next: Next): Promise<void> {
  await next();
  c.res.headers.set("cache-control", "no-store");
}

function rejectLargeBody(): never {
  throw createHttpError(413, `body must be at most ${MAX_BODY_BYTES} bytes`);
}

function handleError(error: Error, c: AppContext): Response {
  if (error instanceof HTTPException) return c.json({ error: error.message }, error.status);
  const reason = getErrorMessage(error);
  writeLog("warn", "request failed", { method: c.req.method, path: c.req.path, reason });
  return c.json({ error: c.var.operator ? reason : "the request failed" }, 503);
}
