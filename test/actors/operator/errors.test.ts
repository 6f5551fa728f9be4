import { createExecutionContext } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, test } from "vitest";
import { operatorApp } from "../../../src/operator/routes.ts";

const TOKEN = "the-right-token-for-these-tests";

test.for([
  ["GET", "executions/nobody/key", {}, 404, /^consumer must be one of .*; got "nobody"$/],
  ["GET", `executions/${"x".repeat(500)}/key`, {}, 404, /; got a string of 500 characters$/],
  ["GET", "executions/dispatcher/Unknown", {}, 404, /^dispatcher has no execution with key "Unknown"/],
  ["GET", "executions?running=maybe", {}, 400, /^running must be true or false; got "maybe"$/],
  ["GET", "executions?limit=1.5", {}, 400, /^limit must be a whole number; got 1.5$/],
  ["GET", "events?types=boot,nope", {}, 400, /^types.1 must be one of .*; got "nope"$/],
  ["GET", "feed", {}, 426, /^the Upgrade header must be "websocket"; got undefined$/],
  ["DELETE", "pools/lean/line/dispatcher/absent", {}, 404, /^key "absent" .* pool "lean"$/],
  ["POST", "pools/lean/drain", { origin: "https://other.example" }, 403, /; got "https:\/\/other.example"$/],
  ["PUT", "pools", {}, 404, /^there is no PUT route .*"\/admin\/pools"$/],
])("%s %s names the invalid value", async ([method, path, headers, status, message]) => {
  const request = new Request(`https://substrate.example/admin/${path}`, {
    method,
    headers: { authorization: `Bearer ${TOKEN}`, ...headers },
  });
  const response = await operatorApp.fetch(request, { ...env, ADMIN_TOKEN: TOKEN }, createExecutionContext());
  expect([response.status, (await response.json()).error]).toEqual([status, expect.stringMatching(message)]);
});
