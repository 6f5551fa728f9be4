import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { listenOnLoopback } from "../../local/network/sockets.ts";
import { startBareStack } from "./bare.ts";

const hostDir = mkdtempSync(join(tmpdir(), "substrate-host-"));
const tools = join(hostDir, "tools");

let stack;
let sandbox;
beforeAll(async () => {
  writeFileSync(join(hostDir, "note"), "for the host");
  mkdirSync(join(tools, "bin"), { recursive: true });
  writeFileSync(join(tools, "bin/greet"), "#!/bin/sh\necho hello\n", { mode: 0o777 });
  process.env.HOST_ONLY = "canary-from-the-environment";
  stack = await startBareStack({
    vars: { GITHUB_TOKEN: "canary-from-a-secret" },
    toolDirs: [tools],
    limits: { processes: 64, memoryMib: 512, diskMib: 32 },
  });
  sandbox = await stack.startSandbox("sandbox");
});
afterAll(async () => {
  await stack.stop();
  rmSync(hostDir, { recursive: true });
});

describe("a sandbox", () => {
  test("sees none of the host's files, the project or the stack's state", async () => {
    for (const path of [join(hostDir, "note"), import.meta.filename, stack.stateDir]) {
      expect((await sandbox.runShell(`ls ${path}`)).stderr).toContain("No such file");
    }
    expect((await sandbox.runShell("ls -A /root /home")).stdout).toBe("/home:\n\n/root:\n");
  });

  test("sees only its own processes, and no secret in their environment", async () => {
    expect((await sandbox.runShell("cat /proc/[0-9]*/comm; true")).stdout).toBe("tini\nsleep\nbash\n");
    expect((await sandbox.runShell("cat /proc/[0-9]*/environ")).stdout).not.toContain("canary");
  });

  test("is not the host's root, whoever runs the stack", () => {
    const status = readFileSync(`/proc/${stack.sandboxes()[0].pid}/status`, "utf8");
    expect(status).toMatch(/^Uid:(\s+[1-9]\d*){4}$/m);
  });

  test("runs a tool directory's programs, and cannot change them", async () => {
    expect((await sandbox.runShell("greet")).stdout).toBe("hello\n");
    const { stderr } = await sandbox.runShell(`mount -o remount,bind,rw ${tools}; echo > ${tools}/bin/greet`);
    expect(stderr).toMatch(/permission denied.*Read-only file system/s);
  });

  test("cannot reach a port on the host's loopback", async () => {
    const server = createServer((_, response) => response.end("host"));
    const url = `http://127.0.0.1:${await listenOnLoopback(server)}/`;
    expect(await (await fetch(url)).text()).toBe("host");
    expect((await sandbox.runShell(`curl -s ${url}`)).exitCode).toBe(7);
    server.close();
  });

  test("shares no files with another", async () => {
    await sandbox.runShell("touch /tmp/mine /dev/shm/mine");
    const other = await stack.startSandbox("other");
    expect((await other.runShell("ls /tmp/mine /dev/shm/mine")).stdout).toBe("");
  });
});

describe("limits", () => {
  test("stop a process that takes too much memory", async () => {
    const allocateMemory = async (size) =>
      (await sandbox.runShell(`dd if=/dev/zero of=/dev/null bs=${size} count=1`)).exitCode;
    expect([await allocateMemory("16M"), await allocateMemory("600M")]).toEqual([0, 1]);
  });

  test("stop a workload that fills the disk", async () => {
    const { stdout } = await sandbox.runShell(
      "head -c 40M /dev/zero > /tmp/big; stat -c %s /tmp/big; rm /tmp/big",
    );
    expect(Number(stdout)).toBeGreaterThan(16 * 1024 * 1024);
    expect(Number(stdout)).toBeLessThanOrEqual(32 * 1024 * 1024);
    const { exitCode } = await sandbox.runShell(
      "head -c 40M /dev/zero | split -b 10M - /tmp/part; s=$?; rm /tmp/part*; exit $s",
    );
    expect(exitCode).toBe(process.getuid() === 0 ? 1 : 0);
  });

  test("stop a workload that forks, and leave other sandboxes alone", async () => {
    const forking = await stack.startSandbox("crowded");
    const { stderr } = await forking.runShell(
      "sh -c 'for i in $(seq 100); do sleep 60 >/dev/null 2>&1 & done'",
    );
    expect(stderr).toMatch(/fork/i);
    expect((await sandbox.runShell("echo fine | cat")).stdout).toBe("fine\n");
  });
});
