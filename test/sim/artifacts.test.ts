import { expect, test } from "vitest";
import { FILE_LENGTHS_HEADER, MAX_BUNDLE_BYTES } from "../../containers/protocol.ts";
import { SHELL, useScript } from "./scripted.ts";

// Small artifacts, which share objects in R2.

const script = useScript();
const { call, send, command, pass, until, injectFault } = script;
const CLEANUP_MS = 150_000;

const listObjectSizes = () =>
  [...script.world.bucket.objects].filter(([key]) => key.includes("/files/")).map(([, { length }]) => length);
const readArtifact = async (path) => String((await call("readArtifact", path)).stream.content);

/** Runs a command, and gives its container the artifacts `files`. */
async function writeArtifacts(files) {
  await call("execUnderGrant", command(1, SHELL));
  for (const [path, text] of Object.entries(files))
    script.container.instance.artifacts.set(
      path,
      Object.assign(Buffer.from(text), { stamp: text.slice(0, 64) }),
    );
}

async function storeArtifacts(files) {
  await writeArtifacts(files);
  expect(await call("checkpoint", "final")).toMatchObject({ ok: true });
}

/** Calls `onReply` with each response of the container to the call `name`, before the actor receives it. */
function interceptReplies(name, onReply) {
  const { container } = script;
  const sendCall = container.call.bind(container);
  container.call = async (callName, work) => {
    const response = await sendCall(callName, work);
    if (callName === name) await onReply(response);
    return response;
  };
}

test("a bundle is split at its size limit", async () => {
  const text = "x".repeat(MAX_BUNDLE_BYTES / 8);
  await storeArtifacts(Object.fromEntries(Array.from({ length: 10 }, (_, index) => [index, text])));
  expect(listObjectSizes().sort((a, b) => a - b)).toEqual([2 * text.length, MAX_BUNDLE_BYTES]);
});

test("a file that grows, shrinks or vanishes after the listing does not affect the others", async () => {
  await writeArtifacts({ grows: "abc", vanishes: "def", shrinks: "ghi", stays: "jkl" });
  const { artifacts } = script.container.instance;
  interceptReplies("artifacts", () =>
    artifacts.set("grows", Buffer.from("abcabc")).set("shrinks", Buffer.from("g")).delete("vanishes"),
  );
  expect(await call("finish")).toEqual({ ok: true, skippedArtifacts: 1 });
  for (const [path, text] of Object.entries({ grows: "abc", shrinks: "g", stays: "jkl" }))
    expect(await readArtifact(path)).toBe(text);
});

test.for(["", "{}", "[6]", "[3,3,0]", "[4,2]", "[3,2]", "[3,null]", "[-1,7]", '["3","3"]'])(
  "a bundle of two 3-byte files with the lengths %j is not stored",
  async (header) => {
    await writeArtifacts({ a: "abc", b: "def" });
    interceptReplies("bundle", ({ headers }) => headers.set(FILE_LENGTHS_HEADER, header));
    expect(await call("finish")).toMatchObject({ refusal: { code: "checkpoint-failed" } });
    expect(await call("listArtifacts")).toEqual({ ok: true, artifacts: [], skipped: 2 });
    expect(listObjectSizes()).toEqual([]);
  },
);

test("a listing that takes 30 s is still used", async () => {
  await writeArtifacts({ a: "abc" });
  interceptReplies("artifacts", () => script.world.clock.sleep(30_000));
  await call("checkpoint", "final");
  expect(await call("listArtifacts")).toMatchObject({ artifacts: [{ path: "a" }], skipped: 0 });
});

test("a container of version 2 is read one file at a time", async () => {
  await writeArtifacts({ a: "abc", b: "de" });
  script.container.instance.protocol = 2;
  script.actor.storage.prepare(() =>
    script.actor.storage.api.sql.exec(
      "UPDATE state SET value = json_set(value, '$.phase.instance.protocol', 2)",
    ),
  );
  script.actor.reset();
  await pass(CLEANUP_MS);
  expect([await readArtifact("a"), await readArtifact("b"), listObjectSizes().sort()]).toEqual([
    "abc",
    "de",
    [2, 3],
  ]);
});

test("repeated replacement leaves at most twice the artifacts' size in R2", async () => {
  const count = 12;
  // Each round replaces one file fewer, so every bundle keeps one artifact.
  const getText = (round, index) => `${round} ${index}`.padEnd(10);
  for (let round = 0; round < count; round++) {
    const indexes = Array.from({ length: count - round }, (_, offset) => round + offset);
    await storeArtifacts(Object.fromEntries(indexes.map((index) => [index, getText(round, index)])));
  }
  await pass(CLEANUP_MS);
  expect(listObjectSizes().reduce((sum, size) => sum + size)).toBeLessThanOrEqual(2 * 10 * count);
  for (let index = 0; index < count; index++)
    expect(await readArtifact(`${index}`)).toBe(getText(index, index));
});

test.for([
  ["R2 fails", () => injectFault("r2Fails", "/files/", 3), [2]],
  [
    "the actor is reset",
    () => until(() => listObjectSizes().length === 2).then(() => script.actor.reset()),
    [2],
  ],
  ["an artifact is deleted", () => deleteDuringUpload("b"), [2]],
  ["every artifact is deleted", () => deleteDuringUpload("."), []],
])("a compaction during which %s loses nothing, and leaves no other object", async ([, disrupt, sizes]) => {
  await storeArtifacts({ a: "long text", b: "b", c: "c" });
  await call("deleteArtifacts", "a");
  const remaining = (await disrupt()) ?? ["b", "c"];
  await pass(6 * CLEANUP_MS);
  expect(listObjectSizes()).toEqual(sizes);
  const { artifacts } = await call("listArtifacts");
  expect(artifacts.map(({ path }) => path)).toEqual(remaining);
  for (const path of remaining) expect(await readArtifact(path)).toBe(path);
});

/** Deletes `path` while the next object of artifacts is uploaded. Returns the paths that then remain. */
async function deleteDuringUpload(path) {
  const { bucket, clock } = script.world;
  const put = bucket.put.bind(bucket);
  let isUploading = false;
  bucket.put = (key, body) => {
    isUploading ||= key.includes("/files/");
    return clock.sleep(5000).then(() => put(key, body));
  };
  await until(() => isUploading);
  await call("deleteArtifacts", path);
  return path === "." ? [] : ["c"];
}

test("a read whose bundle is compacted during its request still succeeds", async () => {
  await storeArtifacts({ a: "long text", b: "b" });
  await call("deleteArtifacts", "a");
  await pass(50_000);
  const { bucket, clock } = script.world;
  bucket.get = (...args) => {
    delete bucket.get;
    return clock.sleep(20_000).then(() => bucket.get(...args));
  };
  const read = send("readArtifact", "b");
  await pass(15_000);
  expect(listObjectSizes()).toEqual([1]);
  expect(String((await script.settled(read)).stream.content)).toBe("b");
});
