import { WorkerEntrypoint } from "cloudflare:workers";
import { getExecutionStub } from "../actors/addresses.ts";
import { createErrorResponse } from "../egress/proxy/error-responses.ts";
import type { Env } from "../env.ts";
import { ROUTE_HEADER } from "../runtime/route-header.ts";

/** Receives all of one sandbox's HTTP and HTTPS, and forwards it to the Execution that owns the grants. */
export class EgressGateway extends WorkerEntrypoint<Env, { id: string }> {
  override async fetch(request: Request): Promise<Response> {
    const routed = new Request(request, { redirect: "manual" });
    routed.headers.set(ROUTE_HEADER, "egress");
    try {
      return await getExecutionStub(this.env, this.ctx.props.id).fetch(routed);
    } catch {
      return createErrorResponse(503);
    }
  }
}
