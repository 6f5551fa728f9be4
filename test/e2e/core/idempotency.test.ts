import { describe, expect, it } from "vitest";
import {
  APP,
  createApproval,
  createInput,
  expectOk,
  expectRefusal,
  useWorld,
  waitUntil,
} from "../../support/world.ts";

const world = useWorld();

describe("an idempotency key", () => {
  it("runs once for concurrent and later calls", async () => {
    const key = world.createKey();
    const request = createInput("echo x >> n; echo out");
    const outcomes = await Promise.all([1, 2, 3, 4].map(() => world.api.execUnderGrant(key, request)));
    expect(outcomes.map((outcome) => expectOk(outcome).receipt.deduped).sort()).toEqual([
      false,
      true,
      true,
      true,
    ]);
    expect(expectOk(await world.api.execUnderGrant(key, request)).receipt).toMatchObject({
      deduped: true,
      tail: "out\n",
    });
    expect(await world.runShell(key, "cat n")).toBe("x\n");
  });

  it("is replayed after an abort with no boot and no slot", async () => {
    const key = world.createKey();
    const request = createInput("echo once");
    const first = expectOk(await world.api.execUnderGrant(key, request));
    await world.api.abort(key);
    const bootCount = await world.faults.getBootCount();
    expect(await world.api.execUnderGrant(key, request)).toEqual({
      ...first,
      receipt: { ...first.receipt, deduped: true },
    });
    expect(await world.faults.getBootCount()).toBe(bootCount);
    expect(await world.getPoolStatus()).toMatchObject({ busy: 0 });
  });

  it("binds the command, cwd, env and stdin, and not the order of env", async () => {
    const key = world.createKey();
    const request = createInput("true", { env: { A: "1", B: "2" } });
    expectOk(await world.api.execUnderGrant(key, request));
    for (const change of [{ command: "false" }, { cwd: "/tmp" }, { env: { A: "1" } }, { stdin: "x" }]) {
      expect(expectRefusal(await world.api.execUnderGrant(key, { ...request, ...change }))).toMatchObject({
        kind: "recipe-rejected",
        code: "idempotency-conflict",
      });
    }
    expect(expectRefusal(await world.api.startDetached(key, request)).code).toBe("idempotency-conflict");
    expect(
      expectOk(await world.api.execUnderGrant(key, { ...request, env: { B: "2", A: "1" } })).receipt.deduped,
    ).toBe(true);
  });

  it("gives the real receipt after the actor resets mid-command, and closes the grant", async () => {
    const key = world.createKey();
    const request = createInput(
      "echo x >> n; until [ -e go ]; do sleep 0.02; done; git ls-remote origin main | wc -l; exit 5",
      { recipe: APP },
    );
    const original = world.api.execUnderGrant(key, request);
    await world.waitForFile(key, "n");
    await world.faults.resetExecution(key);
    const retry = world.api.execUnderGrant(key, request);
    expectOk(await world.api.writeFile(key, APP, "go", ""));
    for (const outcome of [await retry, await original])
      expect(expectOk(outcome).receipt).toMatchObject({ exitCode: 5, tail: "1\n", deduped: true });
    expect(await world.runShell(key, "cat n", { recipe: APP })).toBe("x\n");
    const detached = await world.startDetached(key, "git ls-remote origin", { recipe: APP });
    await waitUntil(() => world.getDetachedStatus(key, detached)).toEqual({ state: "exited", exitCode: 128 });
  });

  it("says the outcome is unknown, permanently, when the container dies mid-command", async () => {
    const key = world.createKey();
    const request = createInput("touch begun; sleep 600");
    const running = world.api.execUnderGrant(key, request);
    await world.waitForFile(key, "begun");
    await world.killContainers();
    const lost = expectRefusal(await running);
    expect(lost).toMatchObject({ kind: "sandbox-unavailable", code: "outcome-unknown" });
    expect(expectRefusal(await world.api.execUnderGrant(key, request))).toEqual(lost);
    await waitUntil(world.getPoolStatus).toMatchObject({ busy: 0 });
    expect(expectOk(await world.api.readLog(key, "run.log"))).toMatchObject({
      complete: true,
      truncated: true,
    });
  });

  it("is still free after a refusal, and so is its approval", async () => {
    const key = world.createKey();
    const request = createInput("echo ran", { approval: createApproval("echo ran") });
    const missing = { ...APP, repo: { ...APP.repo, ref: "nope" } };
    expectRefusal(await world.api.execUnderGrant(key, { ...request, recipe: missing }));
    expect(expectOk(await world.api.execUnderGrant(key, request)).receipt).toMatchObject({
      deduped: false,
      tail: "ran\n",
    });
  });
});

describe("an irreversible command", () => {
  const push = "git push origin main\n";

  it("refuses before any slot is taken, as a command or a detached process", async () => {
    const key = world.createKey();
    const bootCount = await world.faults.getBootCount();
    for (const method of ["execUnderGrant", "startExec", "startDetached"]) {
      expect(expectRefusal(await world.api[method](key, createInput(push)))).toEqual({
        kind: "approval-required",
        rule: "git push",
      });
    }
    expect(await world.faults.getBootCount()).toBe(bootCount);
    expect(await world.faults.inspect(key)).toBeNull();
  });

  it("accepts the exact command's attestation, once", async () => {
    const key = world.createKey();
    expect(
      expectRefusal(
        await world.api.execUnderGrant(key, createInput(push, { approval: createApproval(push.trim()) })),
      ).kind,
    ).toBe("attestation-rejected");
    const approved = createInput(push, { approval: createApproval(push) });
    expectOk(await world.api.execUnderGrant(key, approved));
    expect(
      expectRefusal(
        await world.api.execUnderGrant(key, createInput(push, { approval: createApproval(push) })),
      ),
    ).toMatchObject({
      kind: "attestation-rejected",
      reason: expect.stringContaining("already been used"),
    });
    for (const approval of [createApproval(push, 9), undefined]) {
      expect(expectOk(await world.api.execUnderGrant(key, { ...approved, approval })).receipt.deduped).toBe(
        true,
      );
    }
    expectOk(await world.api.execUnderGrant(key, createInput(push, { approval: createApproval(push, 9) })));
  });

  it("lets only one of two racing calls spend an attestation", async () => {
    const key = world.createKey();
    const outcomes = await Promise.all(
      [1, 2].map(() =>
        world.api.execUnderGrant(key, createInput("true", { approval: createApproval("true") })),
      ),
    );
    expect(outcomes.map((outcome) => outcome.refusal?.kind ?? "ran").sort()).toEqual([
      "attestation-rejected",
      "ran",
    ]);
  });
});
