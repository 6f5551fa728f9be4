import { expect, test } from "vitest";
import { expectOk, useWorld, waitUntil } from "../support/world.ts";

const world = useWorld({ vars: { AUTOSAVE_DELAY_MS: "200" } });

test("a killed container's files are restored from its autosave, until an abort", async () => {
  const key = world.createKey();
  const waitForAutosave = () => waitUntil(() => world.faults.isAutosaved(key)).toBe(true);
  await world.runCommand(key, "head -c 500000 /dev/urandom >blob; echo first >note");
  await waitForAutosave();
  expectOk(await world.api.saveCheckpoint(key, "first"));
  expect(await world.listArchives(key)).toHaveLength(1);
  await world.runCommand(key, "echo second >note");
  await waitForAutosave();
  await world.killContainers();
  expect(await world.runCommand(key, "cat note")).toMatchObject({
    receipt: { tail: "second\n" },
    ensured: { generation: 1, newContainer: true },
  });
  expectOk(await world.api.abort(key));
  expect(await world.runShell(key, "cat note")).toBe("first\n");
});

test("a mount in the workspace does not prevent an autosave of the other files", async () => {
  const key = world.createKey();
  await world.runCommand(key, "mkdir mounted; mount -t tmpfs none mounted; touch mounted/lost kept");
  await waitUntil(() => world.faults.hasAutosave(key)).toBe(true);
  await world.killContainers();
  expect(await world.runCommand(key, "find * | sort")).toMatchObject({
    receipt: { tail: "kept\nmounted\n" },
    ensured: { rebuilt: true },
  });
});
