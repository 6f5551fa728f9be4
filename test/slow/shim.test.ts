import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startBareStack } from "../local/bare.ts";

let stack;
let sandbox;
beforeAll(async () => {
  stack = await startBareStack();
  sandbox = await stack.startSandbox("sandbox");
});
afterAll(() => stack.stop());

describe("DirectoryBackup", () => {
  const describeTree = async (target, dir) =>
    (
      await target.runShell(
        `cd ${dir} && find . -printf '%p %y %m %n %T@ %l\\n' | sort && sha256sum big locked`,
      )
    ).stdout;
  let record;
  beforeAll(async () => {
    await sandbox.runShell(`mkdir -p /workspace/empty && cd /workspace && head -c 20M /dev/urandom > big && ln big hard &&
      ln -s /nowhere dangling && echo secret > locked && chmod 0 locked && touch $'odd\\n name' && chmod 555 empty`);
    record = await sandbox.backup({ dir: "/workspace" });
  });

  test("another sandbox gets the same contents, modes, links and times, and nothing it had before", async () => {
    const other = await stack.startSandbox("other");
    await other.runShell("mkdir /workspace && touch /workspace/stale");
    await other.restore(record);
    const original = await describeTree(sandbox, "/workspace");
    expect(original).toContain("./hard f 644 2");
    expect(await describeTree(other, "/workspace")).toBe(original);
  });

  test.each([
    ["BACKUP_INTEGRITY", { sha256: "0".repeat(64) }],
    ["BACKUP_INTEGRITY", { size: 1000 }],
    ["BACKUP_NOT_FOUND", { id: crypto.randomUUID() }],
  ])("%s leaves the target alone", async (code, corruption) => {
    await sandbox.runShell("mkdir -p /tmp/target && touch /tmp/target/mine");
    expect(await sandbox.getErrorCode("restore", { ...record, ...corruption }, { dir: "/tmp/target" })).toBe(
      code,
    );
    expect((await sandbox.runShell("ls /tmp/target")).stdout).toBe("mine\n");
    await expect
      .poll(async () => (await sandbox.runShell("ls -A /tmp")).stdout)
      .not.toContain(".sandbox-restore");
  });

  test("a missing directory is a file error", async () => {
    expect(await sandbox.getErrorCode("backup", { dir: "/missing" })).toBe("ENOENT");
  });

  test("a symlink to a directory cannot be backed up or replaced", async () => {
    await sandbox.runShell("ln -s /home /tmp/link");
    expect(await sandbox.getErrorCode("backup", { dir: "/tmp/link" })).toBe("ENOTDIR");
    expect(await sandbox.getErrorCode("restore", record, { dir: "/tmp/link" })).toBe("ENOTDIR");
  });

  test("a mount is saved empty and cannot be replaced, and FIFOs and setuid bits are dropped", async () => {
    await sandbox.runShell(`mkdir -p /tmp/odd/mount && cd /tmp/odd && mount -t tmpfs none mount && chmod 755 mount &&
      touch mount/inside program && chmod 6755 program && mkfifo pipe`);
    const odd = await sandbox.backup({ dir: "/tmp/odd" });
    expect(await sandbox.getErrorCode("restore", odd)).toBe("EBUSY");
    await sandbox.restore(odd, { dir: "/tmp/plain" });
    expect((await sandbox.runShell("cd /tmp/plain; find * -printf '%p %m\\n'")).stdout).toBe(
      "mount 755\nprogram 755\n",
    );
  });

  test("concurrent backups are serialized", async () => {
    const records = await Promise.all([sandbox.backup({ dir: "/home" }), sandbox.backup({ dir: "/home" })]);
    expect(records[0].sha256).toBe(records[1].sha256);
  });
});
