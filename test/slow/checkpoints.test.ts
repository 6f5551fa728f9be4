import { describe, expect, it } from "vitest";
import { WRITE_PADDING_COMMAND } from "../support/listing.ts";
import {
  APP,
  createInput,
  expectOk,
  expectRefusal,
  REFUSE,
  SHELL,
  useWorld,
  waitUntil,
} from "../support/world.ts";

// test/e2e/core/checkpoints.test.ts has the main paths.

const world = useWorld();

describe("a checkpoint", () => {
  it("changes nothing the second time, and needs no egress", async () => {
    const key = world.createKey();
    await world.runShell(key, "touch a");
    expectOk(await world.api.checkpoint(key, "final"));
    const before = [await world.api.listCheckpoints(key), await world.listArchives(key)];
    expectOk(await world.api.checkpoint(key, "again"));
    expectOk(await world.api.ensureSandbox(key, SHELL, REFUSE));
    expectOk(await world.api.checkpoint(key, "untouched"));
    expect([await world.api.listCheckpoints(key), await world.listArchives(key)]).toEqual(before);
    expect(await world.api.denials(key)).toEqual([]);
  });

  it("waits for a running command", async () => {
    const key = world.createKey();
    expectOk(await world.api.startExec(key, createInput("sleep 0.5; touch late")));
    expectOk(await world.api.checkpoint(key, "final"));
    expect(await world.runShell(key, "ls")).toBe("late\n");
  });

  it("does not claim to have saved a container that was lost", async () => {
    const key = world.createKey();
    await world.runShell(key, "touch work");
    await world.killContainers();
    expect(expectRefusal(await world.api.checkpoint(key, "final")).code).toBe("workspace-lost");
  });

  it("is bound to its workspace", async () => {
    const key = world.createKey();
    await world.runShell(key, "touch one");
    expectOk(await world.api.checkpoint(key, "final"));
    expectOk(await world.api.ensureSandbox(key, { version: 2 }, REFUSE));
    await world.api.abort(key);
    expect(await world.runShell(key, "ls", { recipe: { version: 2 } })).toBe("");
    expect(await world.runCommand(key, "ls")).toMatchObject({
      receipt: { tail: "one\n" },
      ensured: { generation: 4, rebuilt: true },
    });
  });

  it("refuses while R2 fails, and loses nothing", async () => {
    const key = world.createKey();
    await world.runShell(key, "echo 1 > work");
    expectOk(await world.api.checkpoint(key, "first"));
    await world.runShell(key, "echo 2 > work");
    await world.startDetached(key, "sleep 600");
    await world.faults.set({ r2: true });
    expect(expectRefusal(await world.api.checkpoint(key, "second"))).toMatchObject({
      kind: "sandbox-unavailable",
      code: "checkpoint-failed",
    });
    expect(await world.runShell(key, "cat work; ps -o state= -C sleep")).toBe("2\nS\n");
    await world.api.abort(key);
    expect(expectRefusal(await world.api.ensureSandbox(key, SHELL, REFUSE)).code).toBe("restore-failed");
    expect(await world.getPoolStatus()).toMatchObject({ busy: 0 });
    await world.faults.set({ r2: false });
    expect(await world.runShell(key, "cat work")).toBe("1\n");
  });

  it("keeps the previous archive until it has been restored once", async () => {
    const key = world.createKey();
    for (const name of ["a", "b"]) {
      await world.runShell(key, `head -c 1M /dev/zero > ${name}`);
      expectOk(await world.api.checkpoint(key, "final"));
    }
    expect(await world.listArchives(key)).toHaveLength(2);
    expect(await world.runShell(key, "ls")).toBe("a\nb\n");
    await waitUntil(() => world.listArchives(key)).toHaveLength(1);
  });
});

it("a named checkpoint forks into keys that are independent of their source", async () => {
  const [source, ...shards] = [world.createKey(), world.createKey(), world.createKey()];
  await world.runShell(source, "echo installed > deps", { recipe: APP });
  expectOk(await world.api.saveCheckpoint(source, "deps"));
  for (const shard of [...shards, ...shards]) expectOk(await world.api.fork(source, "deps", shard));
  expect(expectRefusal(await world.api.fork(source, "deps", source)).code).toBe("already-exists");
  expectOk(await world.api.destroy(source));
  for (const shard of shards)
    expect(await world.runShell(shard, "echo mine >> deps; cat deps", { recipe: APP })).toBe(
      "installed\nmine\n",
    );
});

it("a layer is replaced by a new base when much has been added, or deleted", async () => {
  const key = world.createKey();
  const isLayer = [];
  for (const command of [
    WRITE_PADDING_COMMAND,
    "head -c 900K padding > a",
    "head -c 200K padding > b",
    "touch c",
    "rm padding",
  ]) {
    await world.runShell(key, command);
    isLayer.push("layerBytes" in expectOk(await world.api.saveCheckpoint(key, "latest")).checkpoint);
  }
  expect(isLayer).toEqual([false, true, false, true, false]);
});

it("a process that a job stopped stays stopped after a save, and the others resume", async () => {
  const key = world.createKey();
  await world.startDetached(
    key,
    "sleep 600 & echo $! > stopped; sleep 600 & echo $! > running; touch ready; wait",
  );
  await world.waitForFile(key, "ready");
  const readStopped = () =>
    world.runShell(key, "for f in stopped running; do grep -c '^State:.T' /proc/$(cat $f)/status; done");
  await world.runShell(key, "kill -STOP $(cat stopped)");
  expectOk(await world.api.saveCheckpoint(key, "one"));
  expect(await readStopped()).toBe("1\n0\n");
  await world.runShell(key, "kill -CONT $(cat stopped)");
  expectOk(await world.api.saveCheckpoint(key, "two"));
  expect(await readStopped()).toBe("0\n0\n");
});

it("a restore removes the locks that git held during the save, and no other file", async () => {
  const key = world.createKey();
  const commit = "git -c user.name=a -c user.email=a@example.com commit -qa";
  const gitLocks = ["HEAD.lock", "config.lock", "packed-refs.new", "gc.pid", "refs/heads/main.lock"];
  const bareLocks = ["shallow.lock", "objects/maintenance.lock", "worktrees/w/index.lock"];
  const otherFiles = ["b.git/w/yarn.lock", "b.git/yarn.lock", "index.lock", "refs/a.lock"];
  await world.runShell(
    key,
    `git init -qb main; echo 1 > file; git add file; ${commit}m one; echo 2 > file
    git clone -q --bare . b.git; git -C b.git worktree add -q w; mkdir refs; touch ${otherFiles.join(" ")}`,
  );
  await world.startDetached(key, `GIT_EDITOR='touch /tmp/editing; sleep 600; :' ${commit}`);
  await world.waitForFile(key, "/tmp/editing");
  await world.runShell(key, `(cd .git; touch ${gitLocks.join(" ")}); cd b.git; touch ${bareLocks.join(" ")}`);
  expectOk(await world.api.saveCheckpoint(key, "locked"));
  expect(await world.runShell(key, "ls .git/index.lock")).toBe(".git/index.lock\n");
  expectOk(await world.api.restoreCheckpoint(key, SHELL, "locked"));
  const listLocks = "find . -regex '.*[.]\\(lock\\|pid\\|new\\)' -printf '%P\\n' | LC_ALL=C sort";
  expect(await world.runShell(key, `${commit}m two && ${listLocks}`)).toBe(`${otherFiles.join("\n")}\n`);
});

describe("the home directories", () => {
  it("belong to the workspace: another starts with new ones, and a return restores them", async () => {
    const key = world.createKey();
    const listHome = (recipe) =>
      world.runShell(key, "cat ~/note /home/user/note 2>/dev/null; ls -A ~", { recipe });
    const fresh = await listHome(APP);
    expect(fresh).toContain(".pki\n");
    await world.runShell(key, "echo app | tee ~/note /home/user/note", { recipe: APP });
    expect(await listHome({ ...APP, repo: { owner: "acme", name: "parent" } })).toBe(fresh);
    expect(await listHome(APP)).toBe(`app\napp\n${fresh}note\n`);
  });
});

it("a restore leaves git's index fresh, in nested repositories too, and a change still shows", async () => {
  const key = world.createKey();
  const runOnApp = (command) => world.runShell(key, command, { recipe: APP });
  await runOnApp("git clone -q . 'a copy'; git clone -q . edited; echo other > edited/README.md");
  // git compares by content any file that is as new as its index.
  await runOnApp('for at in . \'a copy\'; do touch -d 2020-01-01 "$at/README.md"; git -C "$at" status; done');
  expectOk(await world.api.checkpoint(key, "final"));
  expect(
    await runOnApp(`for at in . 'a copy' edited; do git -C "$at" diff-index --quiet HEAD; echo $?; done`),
  ).toBe("0\n0\n1\n");
});
