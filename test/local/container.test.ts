// What Substrate assumes of `ctx.container`, on a Worker that uses nothing else.
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { startBareStack } from "./bare.ts";

let stack;
let sandbox;
beforeAll(async () => {
  stack = await startBareStack();
  sandbox = await stack.startSandbox("shared", { env: { AT_START: "yes" } });
});
afterAll(() => stack.stop());

test("exec keeps stdout, stderr and the exit code apart", async () => {
  expect(await sandbox.runShell("echo out; echo err >&2; exit 7")).toEqual({
    stdout: "out\n",
    stderr: "err\n",
    exitCode: 7,
  });
});

test("exec starts in / as root, outside the entry's tree, without the entry's environment", async () => {
  expect((await sandbox.runShell('echo "$PWD $UID $PPID [$AT_START]"')).stdout).toBe("/ 0 0 []\n");
  expect((await sandbox.runShell("cat /proc/1/environ")).stdout).toContain("AT_START=yes");
  expect((await sandbox.runShell('echo "$PWD $X"', { cwd: "/tmp", env: { X: "a b=c" } })).stdout).toBe(
    "/tmp a b=c\n",
  );
});

test("an exec can be killed", async () => {
  expect(await sandbox.killExec()).toBe(137);
});

test("common tools run, and /workspace is an ordinary directory", async () => {
  const script =
    "set -e; git --version; curl --version; npm --version; awk 1 /dev/null; mkdir /workspace; mv /workspace /moved";
  expect(await sandbox.runShell(script)).toMatchObject({ exitCode: 0, stderr: "" });
});

test("getTcpPort reaches a server in the sandbox, with large bodies both ways", async () => {
  await expect(sandbox.fetchPort(80, new Request("http://box/"))).rejects.toThrow(/not listening/);
  const server =
    'require("http").createServer((request, response) => request.pipe(response)).listen(80, "localhost")';
  await sandbox.runShell(
    `node -e '${server}' >/dev/null 2>&1 & until curl -s localhost; do sleep 0.02; done`,
  );
  const body = crypto.getRandomValues(Buffer.alloc(65_521)).toString("hex").repeat(100);
  const response = await sandbox.fetchPort(80, new Request("http://box/", { method: "POST", body }));
  expect((await response.text()) === body).toBe(true);
});

test("a container outlives a reset of its object", async () => {
  await sandbox.runShell("echo kept > /tmp/note");
  await expect(sandbox.reset()).rejects.toThrow();
  expect((await sandbox.runShell("cat /tmp/note")).stdout).toBe("kept\n");
});

test("monitor reports the entry command's exit, however early, and the object can start another", async () => {
  const short = await stack.startSandbox("short", {
    entrypoint: ["sh", "-c", "echo last words; exit 3"],
    intercept: false,
  });
  expect(await short.monitor()).toMatch(/3/);
  await vi.waitFor(() => expect(stack.logs()).toContain("sandbox: last words"));
  await short.start();
  expect((await short.runShell("echo again")).stdout).toBe("again\n");
  await short.destroy();
});

test.each([
  ["a signal", (target) => target.signal(15)],
  ["destroy", (target) => target.destroy()],
  ["a kill from the host", (_, pid) => process.kill(pid, "SIGKILL")],
])("%s ends a container, and the next one has fresh files", async (name, end) => {
  const target = await stack.startSandbox(name);
  await target.runShell("touch /old");
  const monitored = target.monitor();
  await target.runShell("true");
  await end(target, stack.sandboxes().at(-1).pid);
  await monitored;
  expect(stack.sandboxes()).toHaveLength(1);
  await target.start();
  expect((await target.runShell("test -e /old")).exitCode).toBe(1);
  await target.destroy();
});
