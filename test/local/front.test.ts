import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WebSocket } from "ws";
import { startBareStack } from "./bare.ts";

const fixtures = `${import.meta.dirname}/fixtures`;

let stack;
beforeAll(async () => {
  stack = await startBareStack({
    workers: {
      entry: {
        main: `${fixtures}/consumer.worker.ts`,
        services: { BARE: "Bare" },
        workflows: { FLOW: "Flow" },
        vars: { GREETING: "from an entry" },
      },
      configured: { config: `${fixtures}/consumer.jsonc` },
    },
  });
});
afterAll(() => stack.stop());

async function postJson(path, body, token = stack.token) {
  const response = await fetch(stack.url + path, {
    method: "POST",
    body,
    headers: { authorization: `Bearer ${token}` },
  });
  return [response.status, await response.json()];
}

test("a JSON array goes in and JSON comes out, with void as null", async () => {
  expect(await postJson("/rpc/bare/echo", '[{"a":[1,"é"]}]')).toEqual([200, { a: [1, "é"] }]);
  expect(await postJson("/rpc/bare/echo", "[]")).toEqual([200, null]);
});

test.each([
  [404, /no consumer named "nobody"/, "/rpc/nobody/echo", "[]"],
  [404, /no method named "fetch"/, "/rpc/bare/fetch", "[]"],
  [404, /<consumer>/, "/rpc/bare", "[]"],
  [400, /JSON array/, "/rpc/bare/echo", "{}"],
  [400, /must be JSON/, "/rpc/bare/echo", "[1"],
  [500, /missing/, "/rpc/bare/missing", "[]"],
])("status %i has the error %s", async (status, error, ...call) => {
  expect(await postJson(...call)).toEqual([status, { error: expect.stringMatching(error) }]);
});

test("bytes, streams, requests and responses keep their types over RPC", async () => {
  const plain = { bytes: new Uint8Array([0, 255]), gaps: [undefined, null] };
  expect(await stack.bare.echo(plain)).toEqual(plain);

  const streamed = await stack.bare.echo({ note: "é", stream: new Blob(["flow"]).stream() });
  expect([streamed.note, await text(streamed.stream)]).toEqual(["é", "flow"]);

  const request = await stack.bare.echo(new Request("http://a.test/b", { method: "PUT", body: "in" }));
  expect([request.method, request.url, await request.text()]).toEqual(["PUT", "http://a.test/b", "in"]);

  const response = await stack.bare.echo(new Response("out", { status: 418, headers: { a: "b" } }));
  expect([response.status, response.headers.get("a"), await response.text()]).toEqual([418, "b", "out"]);
});

test("a call that leaves an endless stream unread still returns", async () => {
  const unread = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(1_000_000)) });
  expect(await stack.bare.echo("refused", unread)).toBe("refused");
});

test("a preview host reaches the Worker with its name, for /rpc and WebSockets too", async () => {
  const host = (await stack.bare.getSetting("PREVIEW_URL")).replace("http://*", "abc");
  expect(host).toBe(`abc.preview.localhost:${new URL(stack.url).port}`);
  const [response] = await once(get(`${stack.url}/rpc/bare/echo`, { headers: { host } }), "response");
  expect(await text(response)).toBe(`http://${host}/rpc/bare/echo`);

  const socket = new WebSocket(stack.url, { headers: { host } });
  await once(socket, "open");
  socket.send("ping");
  expect(String((await once(socket, "message"))[0])).toBe("abc.preview.localhost ping");
  socket.terminate();
});

test.each([
  ["entry", "from an entry"],
  ["configured", "from a config"],
])("the extra Worker %s runs a Workflow over a service binding", async (name, output) => {
  await stack.fetchWorker(name, "/", { method: "POST" });
  const getStatus = async () => (await stack.fetchWorker(name, "/")).json();
  await expect.poll(getStatus, { timeout: 30_000 }).toMatchObject({ status: "complete", output });
});

test("the cron handler runs on request, and the Worker's logs are kept", async () => {
  await stack.runScheduled();
  await expect.poll(stack.logs, { timeout: 30_000 }).toContain("the schedule ran");
});
