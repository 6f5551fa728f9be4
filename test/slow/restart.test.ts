import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterAll, expect, it } from "vitest";
import { createInput, expectOk, useWorld, waitUntil } from "../support/world.ts";

const stateDir = mkdtempSync(join(tmpdir(), "substrate-restart-"));
afterAll(() => rmSync(stateDir, { recursive: true, force: true }));

const packages = ["valibot", "jose", "commander"].map((name) => resolve("node_modules", name));
const world = useWorld({ stateDir, toolDirs: packages });

const FINGERPRINT = `
  find . -printf '%p %y %m %n %l\\n' | sort | sha256sum
  find . -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum
  find . | wc -l`;

it("keeps a real workspace, its receipts and its logs across a restart of the whole stack", async () => {
  const key = world.createKey();
  const build = createInput(`
    set -e
    for package in ${packages.join(" ")}; do tar -czf "/tmp/$(basename $package).tgz" -C $package --transform 's,^\\.,package,' .; done
    echo '{}' > package.json
    npm install --offline --no-audit --no-fund --ignore-scripts --legacy-peer-deps /tmp/*.tgz
    python3 -m venv .venv
    head -c 200000000 /dev/urandom > big
    chmod 600 big; ln big hard; ln -s missing dangling; mkdir -m 1730 empty`);
  expect(expectOk(await world.api.execUnderGrant(key, build)).receipt).toMatchObject({ exitCode: 0 });
  const before = await world.runShell(key, FINGERPRINT, { logPath: "before.log" });
  expect(Number(before.trim().split("\n").at(-1))).toBeGreaterThan(1000);
  expectOk(await world.api.checkpoint(key, "final"));

  await world.restartStack();

  expect(await world.runCommand(key, FINGERPRINT)).toMatchObject({
    receipt: { tail: before },
    ensured: { generation: 1, rebuilt: false },
  });
  expect(
    await world.runShell(
      key,
      `.venv/bin/python -c 'import pip; print("pip")'; node -p 'typeof require("valibot").parse'`,
    ),
  ).toBe("pip\nfunction\n");
  expect(expectOk(await world.api.execUnderGrant(key, build)).receipt.deduped).toBe(true);
  expect(await world.readLog(key, "before.log")).toBe(before);
});

it("frees the slot of a sandbox that ended with the stack, and never reruns its command", async () => {
  const key = world.createKey();
  const job = createInput("sleep 600");
  expectOk(await world.api.startExec(key, job));

  await world.restartStack();

  expect((await world.api.execUnderGrant(key, job)).refusal).toMatchObject({ code: "outcome-unknown" });
  await waitUntil(world.getPoolStatus).toMatchObject({ busy: 0 });
});
