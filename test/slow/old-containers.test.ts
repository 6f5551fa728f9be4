import { once } from "node:events";
import { globSync, readFileSync, writeFileSync } from "node:fs";
import { get as httpGet } from "node:http";
import { basename } from "node:path";
import { expect, it } from "vitest";
import { PROGRAMS_DIR } from "../../containers/paths.ts";
import { ENTRY_COMMAND } from "../../local/sandbox/host-image.ts";
import { LIST_TREE_COMMAND, WRITE_PADDING_COMMAND } from "../support/listing.ts";
import { createInput, expectOk, expectRefusal, useWorld, waitForFileCommand } from "../support/world.ts";

// `test/fixtures/RELEASE/*.cjs.gz` are the container programs that `local/bundle.ts` built at that release.

const world = useWorld({ main: "test/slow/old-containers.worker.ts" });

/** Returns an entrypoint that replaces the container's programs with those of `release`, and starts its supervisor. */
function createEntrypoint(release) {
  const extractCommands = globSync(`test/fixtures/${release}/*.cjs.gz`).map(
    (path) =>
      `echo ${readFileSync(path, "base64")} | base64 -d | gunzip > /run/programs/${basename(path, ".gz")}`,
  );
  const script = `cp -r ${PROGRAMS_DIR} /run/programs
    ${extractCommands.join("\n")}
    mount --bind /run/programs ${PROGRAMS_DIR}
    exec ${ENTRY_COMMAND.join(" ")}`;
  return ["sh", "-ec", script];
}

async function createKeyOnRelease(release, protocol) {
  const key = world.createKey();
  await world.faults.callExecution(key, "simulateOldRelease", protocol, createEntrypoint(release));
  return key;
}

/** The call always rejects, because it resets the actor. */
const simulateDeploy = (key, protocol) =>
  expect(world.faults.callExecution(key, "simulateDeploy", protocol)).rejects.toThrow("reset by a test");

const getLatestCheckpoint = async (key) => expectOk(await world.api.listCheckpoints(key)).checkpoints[0];

it("a container of release 0.1.0 finishes its command, and is saved and replaced", async () => {
  const key = await createKeyOnRelease("0.1.0", 1);
  await world.startDetached(key, "echo serving; sleep 600");
  const command = createInput(
    `touch /tmp/old begun; ${waitForFileCommand("go")}; echo unsaved > work; exit 3`,
  );
  expectOk(await world.api.startExec(key, command));
  await world.waitForFile(key, "begun");
  await simulateDeploy(key, 1);
  // This release has no job namespace, so its workspace is in the container's root.
  writeFileSync(`/proc/${world.stack.sandboxes().at(-1).pid}/root/workspace/go`, "");
  expect(expectOk(await world.api.execUnderGrant(key, command)).receipt.exitCode).toBe(3);
  expect(await world.runCommand(key, "cat work; ls /tmp")).toMatchObject({
    receipt: { tail: "unsaved\n" },
    ensured: { generation: 1, rebuilt: false },
  });
  expect(await world.readLog(key, "detached.log")).toBe("serving\n");
  // That checkpoint holds only the workspace, so the next is a new base.
  await world.runShell(key, "echo home > ~/note");
  expectOk(await world.api.checkpoint(key, "final"));
  expect(await world.runShell(key, "cat work ~/note")).toBe("unsaved\nhome\n");
});

it.each(["base", "layer"])(
  "a container of release 0.2.0 finishes its command, and is saved as a %s and replaced",
  async (checkpointKind) => {
    const isLayer = checkpointKind === "layer";
    const key = await createKeyOnRelease("0.2.0", 2);
    await world.runShell(
      key,
      `${WRITE_PADDING_COMMAND}; echo unchanged > unchanged; touch work deleted /tmp/old`,
    );
    if (isLayer) expectOk(await world.api.saveCheckpoint(key, "base"));
    await world.startDetached(
      key,
      `echo before; ${waitForFileCommand("/tmp/go")}; echo after; touch /tmp/logged; sleep 600`,
    );
    const job = await world.startJob(
      key,
      `touch /tmp/begun; ${waitForFileCommand("/tmp/logged")}
      rm deleted; echo unsaved > work; echo root > ~/note; echo user > /home/user/note; echo passed > /artifacts/report
      ${LIST_TREE_COMMAND}; exit 3`,
      { tailBytes: 100_000 },
    );
    await world.waitForFile(key, "/tmp/begun");

    const { preview } = expectOk(await world.api.createPreview(key, 3000));

    await simulateDeploy(key, 2);
    expect(expectRefusal(await world.api.waitForPort(key, 3000)).code).toBe("busy");
    const previewRequest = httpGet(world.stack.url, { headers: { host: new URL(preview.url).host } });
    const [previewResponse] = await once(previewRequest, "response");
    expect(previewResponse.resume().statusCode).toBe(503);
    expect(expectRefusal(await world.api.readFile(key, "unchanged")).code).toBe("busy");
    await world.touchFromHost("/tmp/go");
    const receipt = await job.join();
    expect(receipt).toMatchObject({ exitCode: 3, truncated: false });

    expect(await world.runCommand(key, LIST_TREE_COMMAND, { tailBytes: 100_000 })).toMatchObject({
      receipt: { tail: receipt.tail },
      ensured: { generation: 1, rebuilt: false },
    });
    expect(await world.runShell(key, "ls . /tmp; cat work ~/note /home/user/note")).toBe(
      ".:\npadding\nunchanged\nwork\n\n/tmp:\nunsaved\nroot\nuser\n",
    );
    expect((await getLatestCheckpoint(key)).layerBytes > 0).toBe(isLayer);
    expect(await new Response(expectOk(await world.api.readArtifact(key, "report")).stream).text()).toBe(
      "passed\n",
    );
    expect(await world.readLog(key, "detached.log")).toBe("before\nafter\n");
    expectOk(await world.api.readFile(key, "unchanged"));

    // The new container writes a layer over the base that the old one wrote.
    const listing = await world.runShell(key, `echo next > work; rm ~/note; ${LIST_TREE_COMMAND}`, {
      tailBytes: 100_000,
    });
    expectOk(await world.api.checkpoint(key, "final"));
    expect((await getLatestCheckpoint(key)).layerBytes).toBeGreaterThan(0);
    expect(await world.runShell(key, LIST_TREE_COMMAND, { tailBytes: 100_000 })).toBe(listing);
  },
);
