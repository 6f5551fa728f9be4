import { beforeAll, expect, test } from "vitest";
import { ensureLargePrograms } from "../../scripts/setup/programs.mjs";
import { LIST_TREE_COMMAND, WRITE_PADDING_COMMAND } from "../support/listing.ts";
import { expectOk, SHELL, useWorld, waitForFileCommand } from "../support/world.ts";

// checkpoint-properties.test.ts makes random edits.

beforeAll(() => void ensureLargePrograms());
const world = useWorld();

async function runCommand(key, command, overrides) {
  const { receipt } = await world.runCommand(key, `set -o pipefail; ${command}`, {
    tailBytes: 200_000,
    ...overrides,
  });
  expect(receipt.exitCode, receipt.tail).toBe(0);
  return receipt.tail;
}

test("a layer holds a write through a mapping that was open when the base was made", async () => {
  const key = world.createKey();
  await world.runShell(key, `${WRITE_PADDING_COMMAND}; printf 0 > mapped; mkfifo /tmp/go`);
  const script = `import ctypes, os
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
fd = os.open("mapped", os.O_RDWR); page = libc.mmap(None, 1, 3, 1, fd, 0); os.close(fd)
ctypes.memmove(page, b"1", 1); open("/tmp/begun", "w"); open("/tmp/go").read()
ctypes.memmove(page, b"2", 1); open("/tmp/done", "w")`;
  await world.startDetached(key, `python3 -c '${script}'`);
  await world.waitForFile(key, "/tmp/begun");
  expectOk(await world.api.saveCheckpoint(key, "base"));
  await world.runShell(key, `: > /tmp/go; ${waitForFileCommand("/tmp/done")}`);
  expect(expectOk(await world.api.saveCheckpoint(key, "layer")).checkpoint.layerBytes).toBeGreaterThan(0);
  expectOk(await world.api.restoreCheckpoint(key, SHELL, "layer"));
  expect(await world.runShell(key, "cat mapped")).toBe("2");
});

/** Nests directories until the next would exceed PATH_MAX, and adds a file whose path has exactly 4,095 bytes. */
const NEST_COMMAND = `node -e 'let path = "/workspace";
  while (path.length + 13 <= 4095) fs.mkdirSync(path += "/node_modules");
  fs.writeFileSync(path + "/ab", "deep"); fs.linkSync(path + "/ab", "link")'`;

test.each([
  ["after a base", true],
  ["with no base", false],
])("paths of up to 4,095 bytes are restored, %s", async (_when, hasBase) => {
  const key = world.createKey();
  if (hasBase) {
    await runCommand(key, "head -c 16M /dev/zero > padding");
    expectOk(await world.api.saveCheckpoint(key, "base"));
  }
  for (const edit of [NEST_COMMAND, "echo edited >> link", "find /workspace -name ab -delete"]) {
    const listing = await runCommand(key, `${edit} && { ${LIST_TREE_COMMAND}; } | sha256sum`);
    expectOk(await world.api.checkpoint(key, "final"));
    expect(await runCommand(key, `{ ${LIST_TREE_COMMAND}; } | sha256sum`)).toBe(listing);
  }
});
