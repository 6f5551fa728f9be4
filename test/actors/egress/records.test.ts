import { expect, test } from "vitest";
import { createRecipe } from "../../unit/egress/fixtures.ts";
import { createActiveGrant, withProxyHarness } from "./harness.ts";

test("reading stores nothing, and counts continue after a restart", () =>
  withProxyHarness(async (harness) => {
    const idle = harness.start();
    idle.flush();
    expect([idle.listDenials(), idle.listAudit(), idle.getMeter({}).spentUsd]).toEqual([[], [], 0]);
    expect([...harness.storage.kv.list()]).toEqual([]);

    for (const count of [1, 2]) {
      const proxy = harness.start();
      await proxy.handle(
        new Request("https://codeload.github.com/acme/app/zip/main"),
        createActiveGrant(createRecipe()),
      );
      proxy.flush();
      expect(harness.start().listAudit()).toEqual([
        { host: "codeload.github.com", method: "GET", count, sentBytes: 0, receivedBytes: 2 * count },
      ]);
    }
  }));

test("a new row is stored at once, and a repeat without a flush", () =>
  withProxyHarness(async (harness) => {
    const proxy = harness.start();
    const sendDenied = () => proxy.handle(new Request("https://one.example.com/a?b"), undefined);
    expect((await sendDenied()).status).toBe(403);
    await proxy.handle(
      new Request("https://codeload.github.com/acme/app/zip/main"),
      createActiveGrant(createRecipe()),
    );
    expect(harness.start().listDenials()).toMatchObject([{ path: "/a", count: 1 }]);
    expect(harness.start().listAudit()).toMatchObject([{ host: "codeload.github.com", count: 1 }]);
    await sendDenied();
    await expect
      .poll(() => harness.start().listDenials(), { timeout: 10_000 })
      .toMatchObject([{ path: "/a", count: 2 }]);
  }));

test("a redirect that the gateway follows is audited under its own host", () =>
  withProxyHarness(async (harness) => {
    harness.origin = (url) =>
      url.host === "github.com"
        ? Response.redirect("https://objects.githubusercontent.com/a")
        : new Response("ok");
    const proxy = harness.start();
    await proxy.handle(
      new Request("https://github.com/acme/app/releases/download/v1/a"),
      createActiveGrant(createRecipe()),
    );
    expect(proxy.listAudit().map(({ host }) => host)).toEqual([
      "github.com",
      "objects.githubusercontent.com",
    ]);
  }));
