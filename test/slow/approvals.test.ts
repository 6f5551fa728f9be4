import { expect, test } from "vitest";
import { MASK } from "../../src/contract/index.ts";
import { COMMIT, formatMissingEffects, usePushHarness } from "../e2e/egress/push-harness.ts";
import { waitForFileCommand, waitUntil } from "../support/world.ts";

// test/slow/pushes.test.ts has every kind of push, and test/slow/publishing.test.ts has wrangler and npm.

const harness = usePushHarness();

test("a planted pre-push hook cannot delete a branch under another push's approval", async () => {
  await using box = await harness.createRepository();
  const hook = "#!/bin/sh\ngit push --no-verify origin :release\ntrue\n";
  await box.run(`cat > .git/hooks/pre-push; chmod +x .git/hooks/pre-push; ${COMMIT}`, { stdin: hook });

  const push = await box.runApproved("git push origin HEAD:refs/heads/feature");
  expect(push.tail).toContain("HTTP 403");
  expect(push).toMatchObject({ exitCode: 0, reasons: [formatMissingEffects("delete:refs/heads/release")] });
  expect(push.changed).toEqual([`refs/heads/feature@${await box.run("git rev-parse HEAD")}`]);
  expect(push.writes).toEqual(push.changed);
  expect(push).not.toHaveProperty("unconfirmedWrites");
});

test("the effect that a denial names opens that push, and a SHA binds it to one commit", async () => {
  await using box = await harness.createRepository();
  const reviewed = await box.run(`${COMMIT}; git rev-parse HEAD`);
  expect(await box.runApproved("git push")).toMatchObject({
    changed: [],
    writes: [],
    reasons: [formatMissingEffects("refs/heads/main")],
  });

  const effects = [` Refs/Heads/main@${reviewed.toUpperCase()}\r\n`];
  const swapped = await box.runApproved(`${COMMIT}; git rev-parse HEAD; git push -q 2>/dev/null`, effects);
  expect(swapped).toMatchObject({
    changed: [],
    reasons: [formatMissingEffects(`refs/heads/main@${swapped.tail.trim()}`)],
  });
  const writes = [`refs/heads/main@${reviewed}`];
  expect(await box.runApproved("git reset -q HEAD~; git push", effects)).toMatchObject({
    changed: writes,
    writes,
  });
});

test("a command's one ref, its writes and the key's refs outlast a reset of the actor", async () => {
  await using box = await harness.createRepository();
  const resetActor = () => harness.stack.facade("faults").resetExecution(box.key);
  const command = `git switch -qc one; git push -q origin HEAD; touch /tmp/pushed; ${waitForFileCommand("/tmp/go")}
    git switch -qc two; git push -q origin HEAD; git switch -q one; ${COMMIT}; git push -q origin HEAD`;
  const sendCommand = () => box.exec(command, { attested: true, idempotencyKey: "push" });
  const first = sendCommand();
  await waitUntil(async () => (await box.facade.readFile(box.key, "/tmp/pushed")).ok).toBe(true);
  await resetActor();
  await box.facade.writeFile(box.key, box.recipe, "/tmp/go", "");
  await first;

  const refs = await sendCommand().then(box.listRefs);
  const writes = [refs["refs/heads/main"], refs["refs/heads/one"]].map((sha) => `refs/heads/one@${sha}`);
  expect(refs).not.toHaveProperty(["refs/heads/two"]);
  await resetActor();
  expect(await sendCommand()).toMatchObject({ receipt: { exitCode: 0, deduped: true }, writes });
  expect((await box.runApproved(`${COMMIT}; git push origin HEAD`)).changed).toHaveLength(1);
});

test("a secret in a ref's name is masked in denials and writes, after a reset of the actor too", async () => {
  await using box = await harness.createRepository();
  const command = `touch /tmp/begun; ${waitForFileCommand("/tmp/go")}
    git switch -qc one-$TOKEN; git push -q origin HEAD; git switch -qc two-$TOKEN; git push -q origin HEAD`;
  const sendCommand = () =>
    box.exec(command, { attested: true, idempotencyKey: "push", secretEnv: { TOKEN: "hunter2" } });
  const first = sendCommand();
  await waitUntil(async () => (await box.facade.readFile(box.key, "/tmp/begun")).ok).toBe(true);
  await harness.stack.facade("faults").resetExecution(box.key);
  await box.facade.writeFile(box.key, box.recipe, "/tmp/go", "");
  await first;

  const { writes } = await sendCommand();
  expect(writes).toEqual([`refs/heads/one-${MASK}@${(await box.listRefs())["refs/heads/one-hunter2"]}`]);
  expect(await box.facade.denials(box.key)).toMatchObject([
    { reason: formatMissingEffects(`refs/heads/two-${MASK}`) },
  ]);
  expect(JSON.stringify(await harness.stack.facade("faults").inspect(box.key))).not.toContain("hunter2");
});

test("help and a listing run with no approval, and have no writes", async () => {
  await using box = await harness.createRepository();
  const outcome = await box.exec(
    "gh() { echo $2; }; git push --help >/dev/null 2>&1; git push -h; gh release list",
  );
  expect(outcome.receipt.tail).toMatch(/^usage: git push.*list\n$/s);
  expect(outcome).not.toHaveProperty("writes");
});
