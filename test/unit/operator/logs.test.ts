import { once } from "node:events";
import { createServer } from "node:http";
import { expect, test } from "vitest";
import { streamLogBytes } from "../../../cli/logs.ts";
import { AdminClient } from "../../../src/operator/client/admin-client.ts";

test("a followed log whose connection breaks resumes from the same offset in the same log", async () => {
  const queries = [];
  let firstResponse;
  await using server = createServer((request, response) => {
    queries.push(Object.fromEntries(new URL(request.url, "http://stack").searchParams));
    response.writeHead(200, { "x-log-offset": firstResponse ? 104 : 100, "x-log-path": "a%20b.log" });
    if (firstResponse) response.end("two\n");
    else response.write("one\n");
    firstResponse ??= response;
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const client = new AdminClient({ url: `http://127.0.0.1:${server.address().port}` });

  let text = "";
  for await (const chunk of streamLogBytes(
    client,
    { consumer: "app", key: "k" },
    { tail: 4, follow: true },
  )) {
    text += Buffer.from(chunk);
    firstResponse.destroy();
  }
  expect(text).toBe("one\ntwo\n");
  expect(queries[1]).toEqual({ key: "k", path: "a b.log", offset: "104", follow: "true" });
});
