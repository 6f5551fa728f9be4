import { describe, expect, it } from "vitest";
import { LIST_TREE_COMMAND, WRITE_PADDING_COMMAND } from "../../support/listing.ts";
import { APP, createInput, expectOk, expectRefusal, SHELL, useWorld } from "../../support/world.ts";

const world = useWorld();

describe("checkpoint", () => {
  it("saves ignored files too, frees the slot, and keeps the generation", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo build > .gitignore; mkdir build; echo kept > build/out", { recipe: APP });
    expect(await world.api.checkpoint(key, "turn-boundary")).toEqual({ ok: true });
    expect([(await world.getPoolStatus()).busy, world.stack.sandboxes()]).toEqual([0, []]);
    const requests = world.git.requests.length;
    expect(await world.runCommand(key, "cat build/out", { recipe: APP })).toMatchObject({
      receipt: { tail: "kept\n" },
      ensured: { generation: 1, rebuilt: false },
    });
    expect(world.git.requests).toHaveLength(requests);
  });

  it("is restored with a new generation when later work was discarded", async () => {
    const key = world.createKey();
    await world.runShell(key, "touch saved");
    expectOk(await world.api.checkpoint(key, "final"));
    expectOk(await world.api.writeFile(key, SHELL, "unsaved", ""));
    await world.api.abort(key);
    expect(await world.runCommand(key, "ls")).toMatchObject({
      receipt: { tail: "saved\n" },
      ensured: { generation: 2, rebuilt: true },
    });
  });
});

describe("a named checkpoint", () => {
  it("is saved without stopping, and rolled back to for good", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo good > state");
    const server = await world.startDetached(key, "sleep 600");
    const { checkpoint } = expectOk(await world.api.saveCheckpoint(key, "good"));
    expect(checkpoint).toMatchObject({ name: "good", version: 1 });
    expect(await world.runShell(key, "echo bad > state; ps -o state= -C sleep")).toBe("S\n");
    expectOk(await world.api.saveCheckpoint(key, "bad"));
    expect(await world.api.restoreCheckpoint(key, SHELL, "good")).toMatchObject({
      ok: true,
      generation: 2,
      rebuilt: true,
    });
    expect(await world.getDetachedStatus(key, server)).toMatchObject({ state: "gone" });
    expect(await world.api.deleteCheckpoint(key, "good")).toEqual({ ok: true, deleted: true });
    await world.api.abort(key);
    expect(await world.runCommand(key, "cat state")).toMatchObject({
      receipt: { tail: "good\n" },
      ensured: { generation: 2 },
    });
    expect(expectOk(await world.api.listCheckpoints(key)).checkpoints.map(({ name }) => name)).toEqual([
      undefined,
      "bad",
    ]);
    expect(expectRefusal(await world.api.restoreCheckpoint(key, SHELL, "good")).code).toBe("not-found");
    expect(expectRefusal(await world.api.restoreCheckpoint(key, { version: 2 }, "bad")).code).toBe(
      "invalid-input",
    );
  });
});

describe("a layer", () => {
  const saveCheckpoint = async (key, name) => expectOk(await world.api.saveCheckpoint(key, name)).checkpoint;
  const rollBack = async (key, name) => expectOk(await world.api.restoreCheckpoint(key, SHELL, name));
  const listTree = (key, command = ":") =>
    world.runShell(key, `set -e; ${command}; ${LIST_TREE_COMMAND}`, { tailBytes: 65_536 });

  it("holds every kind of change, and still does when it is made after a restore", async () => {
    const key = world.createKey();
    await world.runShell(
      key,
      `${WRITE_PADDING_COMMAND}; mkdir left right moved emptied to-file to-link; ln -s a link
      for name in same renamed gone mode to-directory linked {left,right,moved,emptied,to-file,to-link}/f ~/kept; do echo $RANDOM$RANDOM | head -c 4 > $name; done
      ln moved/f stays; ln linked parted; touch -r left/f right/f`,
    );
    expect(await saveCheckpoint(key, "base")).not.toHaveProperty("layerBytes");
    const first = await listTree(
      key,
      String.raw`touch -r same /tmp/time; printf same > same; touch -r /tmp/time same
      mv renamed other; rm gone emptied/f; chmod 700 mode; ln -sfn b link; mv moved elsewhere
      mv left aside; mv right left; mv aside right
      rm to-directory; mkdir to-directory; rm -r to-file to-link; touch to-file; ln -s /etc to-link
      cp -p parted copy; mv copy parted; ln linked ~/linked
      touch -d 2100-01-01 -- $'caf\351' $'new\nline' -rf '\n' /home/user/new`,
    );
    expect(first).toContain("workspace/stays link to workspace/elsewhere/f");
    expect((await saveCheckpoint(key, "first")).layerBytes).toBeGreaterThan(0);
    await rollBack(key, "first");
    expect(await listTree(key)).toBe(first);

    const second = await listTree(key, "rm other; touch gone");
    expect((await saveCheckpoint(key, "second")).layerBytes).toBeGreaterThan(0);
    await rollBack(key, "second");
    expect(await listTree(key)).toBe(second);
  });
});

describe("finish", () => {
  const readArtifact = async (key, path) =>
    new Response(expectOk(await world.api.readArtifact(key, path)).stream).text();

  it("keeps all but the workspace, and a result says when its container is new", async () => {
    const key = world.createKey();
    const onApp = { recipe: APP };
    const first = await world.runCommand(key, "touch kept /tmp/gone", onApp);
    expect(first.ensured).toMatchObject({ container: 1, newContainer: true, source: "checkout" });
    expectOk(await world.api.checkpoint(key, "turn-boundary"));
    const shard = createInput("ls kept /tmp/gone; echo passed > /artifacts/report", onApp);
    const { ensured, receipt } = expectOk(await world.api.execUnderGrant(key, shard));
    expect(ensured).toMatchObject({ rebuilt: false, container: 2, newContainer: true, source: "checkpoint" });
    expect(receipt.tail).toMatch(/gone.*No such file/);
    await world.startDetached(key, "echo serving; touch /tmp/up; sleep 100", onApp);
    await world.waitForFile(key, "/tmp/up");

    expect(await world.api.finish(key)).toEqual({ ok: true, skippedArtifacts: 0 });
    expect(await world.getPoolStatus()).toMatchObject({ busy: 0 });
    expect(expectOk(await world.api.listCheckpoints(key)).checkpoints).toEqual([]);
    expect(await readArtifact(key, "report")).toBe("passed\n");
    expect(await world.readLog(key, "detached.log")).toBe("serving\n");
    expect(expectOk(await world.api.execUnderGrant(key, shard)).receipt).toEqual({
      ...receipt,
      deduped: true,
    });
    expect(await world.api.finish(key)).toEqual({ ok: true, skippedArtifacts: 0 });
    expect(world.stack.sandboxes()).toEqual([]);

    expect(await world.runCommand(key, "ls", onApp)).toMatchObject({
      receipt: { tail: "README.md\n" },
      ensured: { generation: 2, rebuilt: true, source: "checkout" },
    });
  });

  it("is refused while an artifact cannot be stored, and the sandbox runs on", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo work > file; echo passed > /artifacts/report");
    await world.faults.set({ r2: true });
    expect(expectRefusal(await world.api.finish(key))).toMatchObject({ code: "checkpoint-failed" });
    await world.faults.set({ r2: false });
    expect(await world.runCommand(key, "cat file")).toMatchObject({
      receipt: { tail: "work\n" },
      ensured: { newContainer: false },
    });
    expectOk(await world.api.finish(key));
    expect(await readArtifact(key, "report")).toBe("passed\n");
  });
});
