import { Hono } from "hono";
import * as v from "valibot";
import { getCapCoordinatorStub, getPoolStub, inspectPools } from "../actors/addresses.ts";
import { poolSchema } from "../config/images.ts";
import { getSettings } from "../config/settings.ts";
import type { PoolsReply } from "../contract/feed.ts";
import { type App, type AppContext, createHttpError, parseBody, parseInput } from "./context.ts";
import { createIntegerSchema, parseSandboxName } from "./inputs.ts";
import { recordAction } from "./record.ts";

export const poolRoutes: Hono<App> = new Hono<App>()
  .get("/", respondWithPools)
  .patch("/caps", async (c) => {
    const cap = v.nullable(createIntegerSchema(0, getSettings(c.env).ceiling));
    const changes = await parseBody(c, v.record(poolSchema, cap, "must be an object of caps by pool"));
    const entries = Object.entries(changes);
    if (entries.length === 0) throw createHttpError(400, 'body must name a pool, as in {"lean": 8}');
    const refusal = await getCapCoordinatorStub(c.env).changeCaps(changes);
    if (refusal) throw createHttpError(409, refusal);
    await Promise.all(
      entries.map(([pool, cap]) => recordAction(c, "set-cap", { pool, detail: String(cap ?? "default") })),
    );
    return respondWithPools(c);
  })
  .post("/:pool/drain", (c) => setDraining(c, true))
  .post("/:pool/resume", (c) => setDraining(c, false))
  .delete("/:pool/line/:consumer/:key", async (c) => {
    const pool = parseInput("pool", poolSchema, c.req.param("pool"));
    const name = parseSandboxName(c);
    if (!(await getPoolStub(c.env, pool).removeWaiter(name.id)))
      throw createHttpError(
        404,
        `key ${JSON.stringify(name.key)} of ${name.consumer} is not waiting for pool "${pool}"`,
      );
    await recordAction(c, "remove-waiter", { ...name, pool });
    return c.json({ ok: true });
  });

async function respondWithPools(c: AppContext): Promise<Response> {
  const { ceiling, problems } = getSettings(c.env);
  return c.json({
    ceiling,
    misconfigured: problems.length > 0,
    pools: await inspectPools(c.env),
  } satisfies PoolsReply);
}

async function setDraining(c: AppContext, draining: boolean): Promise<Response> {
  const pool = parseInput("pool", poolSchema, c.req.param("pool"));
  await getPoolStub(c.env, pool).setDraining(draining);
  await recordAction(c, draining ? "drain" : "resume", { pool });
  return respondWithPools(c);
}
