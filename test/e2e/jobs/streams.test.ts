import { describe, expect, it } from "vitest";
import { LIMITS, MASK } from "../../../src/contract/index.ts";
import {
  createInput,
  expectOk,
  expectRefusal,
  SHELL,
  useWorld,
  waitForFileCommand,
  waitUntil,
} from "../../support/world.ts";

const world = useWorld();
const key = "shared";
const INTERACTIVE = { interactive: true, concurrent: true };
const TERMINAL = { pty: { cols: 100, rows: 10 }, concurrent: true };

describe("splitOutput", () => {
  it("keeps the streams apart in the receipt, its replay and the log", async () => {
    const request = createInput("echo out; echo err >&2; echo more", {
      splitOutput: true,
      logPath: "split.log",
    });
    const { receipt } = expectOk(await world.api.execUnderGrant(key, request));
    expect(receipt).toMatchObject({ stdout: "out\nmore\n", stderr: "err\n" });
    expect(receipt.tail.trim().split("\n").sort()).toEqual(["err", "more", "out"]);
    expect(expectOk(await world.api.execUnderGrant(key, request)).receipt).toEqual({
      ...receipt,
      deduped: true,
    });
    expect(await world.readLog(key, "split.log")).toBe(receipt.tail);
    expect(await world.readLog(key, "split.log", { stream: "stdout", offset: 4, length: 2 })).toBe("mo");
    expect(await world.readLog(key, "split.log", { stream: "stderr" })).toBe("err\n");
  });

  it("bounds each tail, and stores a large stream whole", async () => {
    const { receipt } = await world.runCommand(
      key,
      "head -c 300000 /dev/zero >&2; printf end >&2; printf ok",
      {
        splitOutput: true,
        tailBytes: 3,
        logPath: "large.log",
      },
    );
    expect(receipt).toMatchObject({ stdout: "ok", stderr: "end", truncated: true });
    expect(await world.readLog(key, "large.log", { stream: "stderr" })).toBe(`${"\0".repeat(300_000)}end`);
  });

  it("lets one stream of a detached process be followed", async () => {
    await world.startDetached(
      key,
      `echo first >&2; echo out; ${waitForFileCommand("follow")}; echo last >&2`,
      {
        splitOutput: true,
        logPath: "follow.log",
      },
    );
    const { stream } = expectOk(await world.api.streamLog(key, "follow.log", { stream: "stderr" }));
    expectOk(await world.api.writeFile(key, SHELL, "follow", ""));
    expect(await new Response(stream).text()).toBe("first\nlast\n");
  });
});

describe("secretEnv", () => {
  const secretEnv = { TOKEN: "hunter2-é$&.*", EMPTY: "" };

  it("is set, and masked in tails and logs across the edge of a chunk", async () => {
    const command = `printf 'begun %s' "\${TOKEN:0:4}"; read; printf '%s\\n' "\${TOKEN:4}"; echo "\${#TOKEN} $TOKEN" >&2; printf hunt`;
    const job = await world.startJob(key, command, { ...INTERACTIVE, secretEnv, splitOutput: true });
    await job.waitForOutput("begun");
    await job.writeStdin("\n");
    const receipt = await job.join();
    expect(receipt).toMatchObject({ stdout: `begun ${MASK}\nhunt`, stderr: `13 ${MASK}\n` });
    expect(receipt.tail + (await world.readLog(key, job.request.logPath))).not.toContain("hunter2");
    expect(await world.runShell(key, "echo [$TOKEN]")).toBe("[]\n");
  });

  it("is masked on a terminal, for a detached process, and in denials and events", async () => {
    const overrides = { secretEnv: { TOKEN: "hunter2", LINES: "two\nlines" } };
    expect(
      await world.runShell(
        key,
        'echo "$LINES"; curl -s -o /dev/null https://unlisted.example/$TOKEN # hunter2',
        {
          ...TERMINAL,
          ...overrides,
        },
      ),
    ).toBe(`${MASK}\r\n`);
    await world.startDetached(key, "echo $TOKEN", { ...overrides, logPath: "secret.log" });
    await waitUntil(() => world.readLog(key, "secret.log")).toBe(`${MASK}\n`);
    expect(await world.api.denials(key)).toMatchObject([{ path: `/${MASK}` }]);
    expect(JSON.stringify(await world.faults.inspect(key))).not.toContain("hunter2");
  });

  it("is bound by the idempotency key", async () => {
    const request = createInput("true", { secretEnv });
    expectOk(await world.api.execUnderGrant(key, request));
    expect(
      expectRefusal(await world.api.execUnderGrant(key, { ...request, secretEnv: { TOKEN: "other" } })).code,
    ).toBe("idempotency-conflict");
  });
});

describe("writeStdin", () => {
  it("follows the first stdin, is safe to repeat with an offset, and ends the input", async () => {
    const job = await world.startJob(key, "od -An -c", { ...INTERACTIVE, stdin: "0" });
    const writeStdin = (...args) => world.api.writeStdin(key, job.id, ...args);
    for (const _ of [1, 2])
      expect(await writeStdin("aé", { offset: 0 })).toEqual({ ok: true, nextOffset: 3 });
    expect(expectRefusal(await writeStdin("x", { offset: 4 })).reason).toContain("offset");
    expect(await writeStdin(new Uint8Array([0xa9, 0, 255]), { offset: 2 })).toEqual({
      ok: true,
      nextOffset: 5,
    });
    expect(await writeStdin("z", { end: true })).toEqual({ ok: true, nextOffset: 6 });
    expect((await job.join()).tail.trim().split(/ +/)).toEqual(["0", "a", "303", "251", "\\0", "377", "z"]);
    expect(expectRefusal(await writeStdin("late")).code).toBe("not-running");
  });

  it("reaches a detached process, and is refused after the end of input", async () => {
    const process = await world.startDetached(key, "cat; sleep 600", {
      interactive: true,
      idempotencyKey: "cat",
      logPath: "cat.log",
    });
    expectOk(await world.api.writeStdin(key, "cat", "hello", { end: true }));
    await waitUntil(() => world.readLog(key, "cat.log")).toBe("hello");
    expect(expectRefusal(await world.api.writeStdin(key, "cat", "more")).reason).toContain("closed");
    expectOk(await world.api.stopDetached(key, process.id));
  });

  it("is refused while too much waits unread, and loses nothing", async () => {
    const job = await world.startJob(key, `${waitForFileCommand("start-reading")}; wc -c`, INTERACTIVE);
    const chunk = "x".repeat(LIMITS.stdinBytes * 0.6);
    await job.writeStdin(chunk);
    expect(expectRefusal(await world.api.writeStdin(key, job.id, chunk)).code).toBe("limit-exceeded");
    expectOk(await world.api.writeFile(key, SHELL, "start-reading", ""));
    await job.writeStdin("", { end: true });
    expect((await job.join()).tail).toBe(`${chunk.length}\n`);
  });

  it("and resizeTerminal are refused for a job that did not request them, or does not exist", async () => {
    const job = await world.startJob(key, "sleep 600", { concurrent: true });
    const size = { cols: 1, rows: 1 };
    expect(expectRefusal(await world.api.writeStdin(key, job.id, "x")).reason).toContain("interactive");
    expect(expectRefusal(await world.api.resizeTerminal(key, job.id, size)).reason).toContain("pty");
    expect(expectRefusal(await world.api.writeStdin(key, "nobody", "x")).code).toBe("not-found");
    expect(expectRefusal(await world.api.resizeTerminal(key, "nobody", size)).code).toBe("not-found");
    expectOk(await world.api.cancelExec(key, job.id));
  });
});

describe("a terminal", () => {
  it("has its size, is resized, and gives the exit code", async () => {
    const job = await world.startJob(key, "tput cols; read; stty size; exit 3", TERMINAL);
    await job.waitForOutput("100");
    expect(await world.api.resizeTerminal(key, job.id, { cols: 33, rows: 44 })).toEqual({ ok: true });
    await job.writeStdin("\r");
    expect(await job.join()).toMatchObject({ exitCode: 3, tail: "100\r\n\r\n44 33\r\n" });
  });

  it("runs Python's REPL, which takes Ctrl-C and keeps its state across a reset of the actor", async () => {
    const job = await world.startJob(key, "python3 -q", TERMINAL);
    await job.waitForOutput(">>>");
    const { nextOffset } = await job.writeStdin("n = 6 * 7; print(n + 100); __import__('time').sleep(600)\r");
    await job.waitForOutput("142");
    await world.faults.resetExecution(key);
    await job.writeStdin("\x03", { offset: nextOffset });
    await job.waitForOutput("KeyboardInterrupt");
    await job.writeStdin("exit(n)\r");
    expect((await job.join()).exitCode).toBe(42);
  });

  it("pages with less", async () => {
    const job = await world.startJob(key, "seq -f line%g 500 | less", TERMINAL);
    await job.waitForOutput("line9");
    expect(await world.readLog(key, job.request.logPath)).not.toContain("line500");
    await job.writeStdin("G");
    await job.waitForOutput("line500");
    await job.writeStdin("q");
    expect((await job.join()).exitCode).toBe(0);
  });

  it("ends a command at Ctrl-C", async () => {
    const job = await world.startJob(key, "cat", TERMINAL);
    await job.writeStdin("echoed\r");
    await job.waitForOutput("echoed\r\nechoed");
    await job.writeStdin("\x03");
    expect((await job.join()).exitCode).toBe(130);
  });
});

describe("bad input", () => {
  const createExecCall = (overrides) => ["execUnderGrant", createInput("true", overrides)];

  it.each([
    ["input.concurrent", ...createExecCall({ concurrent: "yes" })],
    ["input.background", ...createExecCall({ background: 1 })],
    ["input.leftovers", ...createExecCall({ leftovers: "keep" })],
    ["input.user", ...createExecCall({ user: "nobody" })],
    ["input.splitOutput", ...createExecCall({ splitOutput: "true" })],
    ["input.interactive", ...createExecCall({ interactive: 0 })],
    ["input.pty", ...createExecCall({ pty: true })],
    ["input.pty.cols", ...createExecCall({ pty: { cols: 0, rows: 1 } })],
    ["input.secretEnv", ...createExecCall({ secretEnv: { "A=B": "x" } })],
    ["input.secretEnv", ...createExecCall({ secretEnv: { A: "a\0b" } })],
    ["input.user", "startDetached", createInput("true", { user: 1000 })],
    ["data", "writeStdin", "job", 7],
    ["data", "writeStdin", "job", "x".repeat(LIMITS.stdinBytes + 1)],
    ["options.offset", "writeStdin", "job", "x", { offset: -1 }],
    ["size.rows", "resizeTerminal", "job", { cols: 1, rows: LIMITS.terminalCells + 1 }],
    ["signal", "signalExec", "job", "SIGSTOP"],
    ["range.stream", "readLog", "run.log", { stream: "stdin" }],
    ["options.stream", "streamLog", "run.log", { stream: 2 }],
    ["path", "makeDirectory", SHELL, ""],
    ["newPath", "moveFile", SHELL, "a", "b\0"],
  ])("in %s of %s is refused by name", async (field, method, ...args) => {
    const { code, reason } = expectRefusal(await world.api[method]("never booted", ...args));
    expect([code, reason.slice(0, field.length)]).toEqual(["invalid-input", field]);
  });
});
