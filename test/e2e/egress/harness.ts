import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect } from "vitest";
import { LOOPBACK, listenOnLoopback } from "../../../local/network/sockets.ts";

export const sha256 = (data) => createHash("sha256").update(data).digest("hex");

/** Starts a fake origin on loopback for each host in `handlers`. It records the requests. */
export async function startOrigins(handlers) {
  const requests = [];
  const server = createServer({ keepAliveTimeout: 0 }, async (incoming, response) => {
    const { method, url, headers } = incoming;
    const request = { method, url, headers, host: headers.host, body: Buffer.alloc(0) };
    requests.push(request);
    request.body = await buffer(incoming).catch(() => request.body);
    handlers[request.host](request, response);
  });
  const url = `http://${LOOPBACK}:${await listenOnLoopback(server)}`;
  return {
    server,
    requests,
    origins: Object.fromEntries(Object.keys(handlers).map((host) => [host, url])),
    stop: () => once(server.close(), "close", server.closeAllConnections()),
  };
}

export function sendJson(response, value, status = 200) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
}

/** Forwards a request to the local server at `base`. */
export function relayRequest(base, { method, url, headers, body }, response) {
  httpRequest(base + url, { method, headers, agent: false }, (upstream) => {
    const { connection: _, ...upstreamHeaders } = upstream.headers;
    upstream.pipe(response.writeHead(upstream.statusCode, upstreamHeaders));
  }).end(body);
}

/** Returns a new key of the dispatcher, with helpers that run commands on it. `attested` is true, or the effects to open. */
export function createSandbox(stack, recipe) {
  const facade = stack.facade("dispatcher");
  const key = randomUUID();
  const exec = (command, { attested, ...input } = {}) => {
    const id = randomUUID();
    const approval = attested && {
      taskId: id,
      ordinal: 0,
      commandSha256: sha256(command),
      approvedBy: "test",
      approvedAt: 0,
      ...(Array.isArray(attested) && { effects: attested }),
    };
    return facade.execUnderGrant(key, {
      recipe,
      command,
      idempotencyKey: id,
      logPath: "all.log",
      timeoutMs: 90_000,
      tailBytes: 200_000,
      ...(approval && { approval }),
      ...input,
    });
  };
  return {
    facade,
    key,
    exec,
    /** Returns the output of a command that must succeed. */
    async run(command, input) {
      const outcome = await exec(`set -euo pipefail\n${command}`, input);
      expect(outcome.receipt?.exitCode, outcome.receipt?.tail ?? JSON.stringify(outcome)).toBe(0);
      return outcome.receipt.tail.trim();
    },
    getDenials: () => facade.denials(key),
    getAudit: () => facade.egressAudit(key),
    [Symbol.asyncDispose]: () => facade.abort(key),
  };
}

/** A shell function that prints the status of a request. */
export const STATUS_FUNCTION = `status() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }`;
