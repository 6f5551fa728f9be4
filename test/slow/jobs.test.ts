import { resolve } from "node:path";
import { describe, expect, it } from "vitest";
import { LIMITS } from "../../src/contract/index.ts";
import { APP, createInput, expectOk, expectRefusal, SHELL, useWorld, waitUntil } from "../support/world.ts";

describe("with a short idle limit", () => {
  const MODULES = resolve("node_modules");
  const world = useWorld({ toolDirs: [MODULES], vars: { IDLE_LIMIT_MS: "2000" } });
  const CONFIG = `export default { plugins: [{ name: "upstream", configureServer(server) {
    server.middlewares.use("/upstream", async (request, response) =>
      response.end(String((await fetch("https:/" + request.url)).status)));
  } }] }`;

  it("Vite, as a service, fetches from its granted host between commands and outlasts the limit", async () => {
    const key = world.createKey();
    expectOk(await world.api.writeFile(key, APP, "vite.config.mjs", CONFIG));
    const vite = await world.startJob(key, `node ${MODULES}/vite/bin/vite.js --configLoader native`, {
      recipe: APP,
      background: true,
    });
    expect(await world.api.waitForPort(key, 5173)).toEqual({ ok: true, listening: true });
    const fetchUpstream = async (url) =>
      expectOk(
        await world.api.fetchPort(key, 5173, new Request(`http://any/upstream/${url}`)),
      ).response.text();
    const granted = "github.com/acme/app.git/info/refs?service=git-upload-pack";
    expect(
      await world.runShell(key, "curl -s localhost:5173/upstream/unlisted.example/", {
        recipe: { ...APP, enforcement: "legacy" },
      }),
    ).toBe("403");
    expect(await fetchUpstream(granted)).toBe("200");

    // A sandbox that was used later stops for idleness, twice over.
    for (const _ of [1, 2]) {
      await world.runShell(world.createKey(), "true");
      await waitUntil(() => world.stack.sandboxes()).toHaveLength(1);
    }
    expect(await fetchUpstream(granted)).toBe("200");
    expect(await world.api.denials(key)).toMatchObject([{ host: "unlisted.example", job: vite.id }]);
    expectOk(await world.api.cancelExec(key, vite.id));
    await waitUntil(() => world.stack.sandboxes()).toEqual([]);
  });

  it("a detached process that an idle stop ended is shown as gone by a repeated start", async () => {
    const key = world.createKey();
    const request = createInput("sleep 600");
    expectOk(await world.api.startDetached(key, request));
    await waitUntil(() => world.stack.sandboxes()).toEqual([]);
    expect(await world.api.startDetached(key, request)).toMatchObject({
      deduped: true,
      status: { state: "gone" },
    });
  });

  it("a command past the limit of those running is refused until one ends", async () => {
    const key = world.createKey();
    const startBackgroundJob = () => world.startJob(key, "sleep 600", { background: true });
    const [first] = await Promise.all(
      Array.from({ length: LIMITS.runningCommandsPerKey }, startBackgroundJob),
    );
    const extra = createInput("true", { concurrent: true });
    expect(expectRefusal(await world.api.execUnderGrant(key, extra))).toMatchObject({
      code: "limit-exceeded",
      reason: expect.stringContaining(`${LIMITS.runningCommandsPerKey}`),
    });
    expectOk(await world.api.cancelExec(key, first.id));
    expect(expectOk(await world.api.execUnderGrant(key, extra)).receipt).toMatchObject({
      exitCode: 0,
      deduped: false,
    });
  });
});

// Only root can give a sandbox a disk of its own.
describe.runIf(process.getuid() === 0)("on a 64 MiB disk", () => {
  const world = useWorld({ limits: { diskMib: 64 } });

  it("the disk space that output used is free once it is stored", async () => {
    const key = world.createKey();
    const { receipt } = await world.runCommand(key, "yes", { timeoutMs: 2000 });
    expect(receipt.timedOut).toBe(true);
    expect(expectOk(await world.api.readLog(key, "run.log", { length: 1 })).size).toBeGreaterThan(
      32 * 2 ** 20,
    );
    const writeLargeFile = async () =>
      (await world.api.writeFile(key, SHELL, "large", new Blob([new Uint8Array(32 * 2 ** 20)]).stream())).ok;
    await waitUntil(writeLargeFile).toBe(true);
  });

  it("a write that does not fit leaves the old file whole", async () => {
    const key = world.createKey();
    await world.runShell(
      key,
      "echo old | tee plain > linked; ln linked twin; head -c 64M /dev/zero > filler; truncate -s -2M filler",
    );
    for (const path of ["plain", "linked"])
      expect(
        expectRefusal(await world.api.writeFile(key, SHELL, path, new Uint8Array(8 * 2 ** 20))).code,
      ).toBe("file-error");
    expect(await world.runShell(key, "rm filler; ls -A; cat plain twin")).toBe(
      "linked\nplain\ntwin\nold\nold\n",
    );
  });
});
