import { expect, test } from "vitest";
import { LIMITS } from "../../src/contract/limits.ts";
import { expectOk, useWorld, waitUntil } from "../support/world.ts";

const world = useWorld();

const listFileObjects = async (key) =>
  (await world.faults.listObjects(key)).filter((name) => name.includes("/files/"));
const readArtifact = async (key, path) =>
  new Response(expectOk(await world.api.readArtifact(key, path)).stream).text();

test.for(["abort", "finish"])(
  "%s stores 1,000 small artifacts in two objects, with a slow R2",
  async (method) => {
    const key = world.createKey();
    await world.runShell(
      key,
      "cd /artifacts; for n in $(seq 1000 1998); do echo file $n >$n; done; touch 1500-empty; head -c 2000000 /dev/zero >large",
    );
    await world.faults.set({ r2PutDelayMs: 580 });
    const readCount = await world.faults.getFileReadCount();
    expectOk(await world.api[method](key));
    const { artifacts, skipped } = expectOk(await world.api.listArtifacts(key));
    expect([artifacts.length, skipped]).toEqual([1001, 0]);
    // The large file has its own request and object.
    expect(await listFileObjects(key)).toHaveLength(3);
    expect(await world.faults.getFileReadCount()).toBe(readCount + 3);
    for (const path of ["1000", "1499", "1500", "1501", "1998"])
      expect(await readArtifact(key, path)).toBe(`file ${path}\n`);
    expect(await readArtifact(key, "1500-empty")).toBe("");
    expect(await readArtifact(key, "large")).toHaveLength(2_000_000);
  },
);

test("a bundle is rewritten when most of it is deleted, and deleted with its last artifact", async () => {
  const key = world.createKey();
  await world.runShell(key, "cd /artifacts; mkdir old; seq 1000 >old/a; echo b >b; echo c >c; touch empty");
  expectOk(await world.api.finish(key));
  const [bundle] = await listFileObjects(key);
  expectOk(await world.api.deleteArtifacts(key, "old"));
  await world.faults.forceCleanup(key);
  await waitUntil(() => listFileObjects(key)).toEqual([expect.not.stringContaining(bundle)]);
  expect(await Promise.all(["b", "c", "empty"].map((path) => readArtifact(key, path)))).toEqual([
    "b\n",
    "c\n",
    "",
  ]);
  expectOk(await world.api.deleteArtifacts(key, "."));
  await waitUntil(() => listFileObjects(key)).toEqual([]);
});

test("a key that is full of artifacts takes more once some are deleted", async () => {
  const key = world.createKey();
  const storeArtifacts = async (command) => {
    await world.runShell(key, `cd /artifacts; ${command}`);
    expectOk(await world.api.checkpoint(key, "final"));
    const { artifacts, skipped } = expectOk(await world.api.listArtifacts(key));
    return [artifacts.length, skipped];
  };
  await storeArtifacts("mkdir old; touch old/0");
  await world.faults.addArtifacts(key, LIMITS.artifacts - 1);
  expect(await storeArtifacts("touch new")).toEqual([LIMITS.artifacts, 1]);
  expect(await world.api.deleteArtifacts(key, "old/")).toEqual({ ok: true, deleted: LIMITS.artifacts });
  expect(await storeArtifacts("touch new")).toEqual([1, 0]);
  await world.faults.forceCleanup(key);
  await waitUntil(() => listFileObjects(key)).toHaveLength(1);
});

test("links that multiply, or lead to a loop, are counted and end the walk", async () => {
  const key = world.createKey();
  await world.runShell(
    key,
    `mkdir $(seq 0 30); for n in $(seq 0 29); do ln -s ../$((n + 1)) $n/a; ln -s ../$((n + 1)) $n/b; done
    ln -s /workspace/0 /artifacts/maze; touch /artifacts/kept`,
  );
  expectOk(await world.api.checkpoint(key, "final"));
  const { artifacts, skipped } = expectOk(await world.api.listArtifacts(key));
  expect(artifacts).toMatchObject([{ path: "kept" }]);
  expect(skipped).toBeGreaterThan(1);
});
