import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { buildCached } from "../../local/build-cache.ts";

let directory;

const buildEntry = (options) =>
  buildCached({
    ...{ entryPoints: [join(directory, "entry.js")], bundle: true, write: false, metafile: true },
    ...{ logLevel: "silent", ...options },
  });
const writeDependency = (value) =>
  writeFileSync(join(directory, "dependency.js"), `console.log("${value}");`);

beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "substrate-build-"));
  writeFileSync(join(directory, "entry.js"), 'import "./dependency.js";');
  writeDependency("first");
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 60_000 });
});

afterEach(() => {
  vi.useRealTimers();
  rmSync(directory, { recursive: true });
});

test("reuses a result only for the same options", async () => {
  const result = await buildEntry();
  expect(await buildEntry({ minify: true })).not.toBe(result);
  expect(await buildEntry()).toBe(result);
});

test("builds again after an imported file is changed or deleted", async () => {
  await buildEntry();
  // The file system's clock is real, and may not have ticked since the first write.
  await expect
    .poll(async () => {
      writeDependency("other");
      return (await buildEntry()).outputFiles[0].text;
    })
    .toContain("other");
  rmSync(join(directory, "dependency.js"));
  await expect(buildEntry()).rejects.toThrow("dependency.js");
});

test("does not cache a result whose input changed after the build started", async () => {
  vi.setSystemTime(Date.now() - 120_000);
  expect(await buildEntry()).not.toBe(await buildEntry());
});
