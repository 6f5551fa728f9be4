import { describe, expect, it } from "vitest";
import { APP, createInput, expectOk, REFUSE, useWorld, waitUntil } from "../../support/world.ts";

const world = useWorld();
/** For the tests that do not need a new sandbox. */
const key = "shared";
const createStatusCommand = (url) => `curl -s -o /dev/null -w '%{http_code}' ${url}`;
const FETCH_UNLISTED = createStatusCommand("https://unlisted.example/path?secret=1");
const FETCH_REFS = createStatusCommand("'https://github.com/acme/app.git/info/refs?service=git-upload-pack'");

describe("the grant", () => {
  it("opens the repository and nothing else, and the denial is stored with the receipt", async () => {
    const key = world.createKey();
    expect(await world.runCommand(key, `${FETCH_REFS}; ${FETCH_UNLISTED}`, { recipe: APP })).toMatchObject({
      receipt: { tail: "200403" },
      granted: expect.arrayContaining(["github.com"]),
    });
    await world.faults.resetExecution(key);
    expect(await world.api.denials(key)).toEqual([
      {
        host: "unlisted.example",
        method: "GET",
        path: "/path",
        reason: expect.any(String),
        count: 1,
        job: expect.any(String),
      },
    ]);
  });

  it("is empty without a repository, in any enforcement mode", async () => {
    const outcome = await world.runCommand(world.createKey(), FETCH_REFS, {
      recipe: { version: 1, enforcement: "legacy" },
    });
    expect(outcome).toMatchObject({ receipt: { tail: "403" }, granted: [] });
  });

  it("belongs to one command when two arrive at once", async () => {
    const tails = await Promise.all(
      ["legacy", "enforce", "legacy", "enforce"].map((enforcement) =>
        world.runShell(key, FETCH_UNLISTED, { recipe: { ...APP, enforcement } }),
      ),
    );
    // An offline stack returns 502 for a request that the gateway allows.
    expect(tails).toEqual(["502", "403", "502", "403"]);
  });

  it("is not disturbed by a replay or an ensure", async () => {
    const earlier = createInput("true", { recipe: APP });
    expectOk(await world.api.execUnderGrant(key, earlier));
    const open = createInput(`until [ -e go ]; do sleep 0.02; done; ${FETCH_UNLISTED}`, {
      recipe: { ...APP, enforcement: "legacy" },
    });
    expectOk(await world.api.startExec(key, open));
    expectOk(await world.api.execUnderGrant(key, earlier));
    expectOk(await world.api.ensureSandbox(key, APP, REFUSE));
    expectOk(await world.api.writeFile(key, APP, "go", ""));
    expect(expectOk(await world.api.execUnderGrant(key, open)).receipt.tail).toBe("502");
  });

  it("is closed to a detached process between commands", async () => {
    const recipe = { ...APP, enforcement: "legacy" };
    await world.runCommand(key, "true", { recipe });
    const process = await world.startDetached(key, FETCH_REFS, { recipe });
    await waitUntil(() => world.getDetachedStatus(key, process)).toEqual({ state: "exited", exitCode: 0 });
    expect(await world.readLog(key, "detached.log")).toBe("403");
  });
});
