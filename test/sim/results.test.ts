import { describe, expect, test } from "vitest";
import { createFinishChecker } from "./checkers/finish.ts";
import { HOUR_MS, SHELL, useScript } from "./scripted.ts";

describe("a result", () => {
  const script = useScript();
  const { call, command } = script;

  test("replays with its tail after a reset, while its 9 MiB log waits for R2", async () => {
    const input = command(1);
    script.world.commands[0].output = Buffer.alloc(9 * 1024 * 1024, "output\n");
    script.injectFault("r2Fails", "R2.put", Number.POSITIVE_INFINITY);
    const { receipt } = await call("execUnderGrant", input);
    expect(receipt.tail).toContain("output\n");
    script.actor.reset();
    expect((await call("execUnderGrant", input)).receipt).toEqual({ ...receipt, deduped: true });
    expect((await call("execStatus", input.idempotencyKey)).status.outcome.receipt).toEqual(receipt);
    expect(await call("readLog", input.logPath)).toMatchObject({ complete: false });
  });

  test.for([
    ["startDetached", () => call("startDetached", command(HOUR_MS))],
    [
      "a service that is still running",
      () => call("startExec", command(HOUR_MS, SHELL, { flags: { background: true } })),
    ],
    [
      "a write that is refused",
      async () => {
        script.injectFault("requestLost", "container.write");
        expect(await call("writeFile", SHELL, "file", "write 1")).toMatchObject({ ok: false });
      },
    ],
  ])("says newContainer, once, when the container was booted by %s", async ([, boot]) => {
    await boot();
    expect(script.world.counts.booted).toBe(1);
    expect((await call("execUnderGrant", command(1))).ensured).toMatchObject({
      container: 1,
      newContainer: true,
    });
    expect((await call("execUnderGrant", command(1))).ensured).toMatchObject({
      container: 1,
      newContainer: false,
    });
  });
});

/** Treats a container whose provisioning a restart interrupted as ready. */
const ADOPTS_INTERRUPTED_RESTORE = {
  file: "src/actors/execution/state/transitions.ts",
  from: 'if (event.type === "provisioned")',
  to: 'if (event.type === "provisioned" || event.type === "failed")',
};

describe.for([
  ["allows", "the product", undefined, undefined],
  ["fails", "a product that then runs a job there", ADOPTS_INTERRUPTED_RESTORE, "finish"],
])(
  "the finish checker %s a restore that arrives after a reset ended its rollback",
  ([, title, bug, violation]) => {
    const script = useScript(bug);
    const { call, command } = script;

    test(`in ${title}`, async () => {
      const { world } = script;
      let restoredMarks;
      const recordRestore = ({ workspace }) => {
        restoredMarks ??= [...workspace.marks];
      };
      world.listen(createFinishChecker(world), { provisioned: recordRestore });
      await call("execUnderGrant", command(1));
      await call("saveCheckpoint", "base");
      await call("finish");
      const { actor, container } = script;
      const sendCall = container.call.bind(container);
      container.call = (name, work) =>
        sendCall(name, (instance) => {
          if (name === "install") actor.reset();
          return work(instance, world);
        });
      // The facade would send the call again after the reset.
      const owner = { id: script.sandbox.id, consumer: "dispatcher", key: "key", budget: {} };
      const rollback = actor.stub.restoreCheckpoint({ owner, pool: "lean", pools: ["lean"] }, SHELL, "base");
      await expect(script.settled(rollback)).rejects.toThrow();
      await script.until(() => restoredMarks);
      expect([restoredMarks[0], world.violation]).toEqual(["job 0", undefined]);
      delete container.call;
      expect(await call("execUnderGrant", command(1))).toMatchObject({ ok: true });
      expect(world.violation?.promise).toBe(violation);
    });
  },
);
