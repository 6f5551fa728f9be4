import { expect, test } from "vitest";
import { pipeCounted } from "../../../src/egress/proxy/streams.ts";

function createCountedStream() {
  const { readable, writable } = new IdentityTransformStream();
  const counts = [];
  return { source: writable.getWriter(), body: pipeCounted(readable, (bytes) => counts.push(bytes)), counts };
}

test("a body is piped unchanged, and each byte is counted", async () => {
  const { source, body, counts } = createCountedStream();
  const sent = Uint8Array.from({ length: 1_000_000 }, (_, n) => n % 251);
  void source.write(sent).then(() => source.close());
  expect(Buffer.from(await new Response(body).bytes()).equals(sent)).toBe(true);
  expect(counts.reduce((sum, bytes) => sum + bytes)).toBe(sent.length);
});

test("an error in the source fails the reader, and does not read as the end of the body", async () => {
  const { source, body } = createCountedStream();
  void source.write(new Uint8Array(10)).then(() => source.abort(new Error("broken")));
  await expect(new Response(body).bytes()).rejects.toThrow();
});

test("cancelling the reader cancels the source", async () => {
  const { source, body } = createCountedStream();
  await body.cancel();
  const sendForever = async () => {
    for (;;) await source.write(new Uint8Array(10));
  };
  await expect(sendForever()).rejects.toThrow();
});
