import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { ensureLargePrograms } from "../../scripts/setup/programs.mjs";
import { Random } from "../sim/platform/random.ts";
import { WRITE_PADDING_COMMAND } from "../support/listing.ts";
import { IS_ROOT, useSmallImages } from "../support/small-image.ts";
import { expectOk, SHELL, useWorld, waitUntil } from "../support/world.ts";

// For a longer run: LAYER_SEEDS="1 2 3" LAYER_STEPS=200.
const STEPS = Number(process.env.LAYER_STEPS ?? 11);
const EDITS = readFileSync("test/slow/random-edits.py", "utf8");
const LISTING = readFileSync("test/slow/list-tree.py", "utf8");
const NAMES = ["one", "two"];
const MAX_KEYS = 3;
const DISKS = [
  { diskType: "ext4", diskMib: 96, seed: 1 },
  ...(IS_ROOT ? [{ diskType: "btrfs", diskMib: 160, seed: 2 }] : []),
];

beforeAll(() => void ensureLargePrograms());
const buildImage = useSmallImages();

describe.each(DISKS)("on $diskType", ({ diskType, diskMib, seed }) => {
  const SEEDS = process.env.LAYER_SEEDS?.split(" ").map(Number) ?? [seed];
  const world = useWorld(async () => ({
    ...(await buildImage()),
    diskType,
    limits: { diskMib },
    vars: { POOL_CAPS: '{"lean": 8}', CONTAINERS_CEILING: "32", AUTOSAVE_DELAY_MS: "100" },
  }));

  async function runCommand(key, command, overrides) {
    const { receipt } = await world.runCommand(key, command, { tailBytes: 200_000, ...overrides });
    expect(receipt.exitCode, receipt.tail).toBe(0);
    return receipt.tail;
  }

  const listTree = (key, overrides) => runCommand(key, "python3 -", { stdin: LISTING, ...overrides });

  test.each(SEEDS)(
    "a restored workspace always equals the saved one, from seed %i",
    { timeout: STEPS * 10_000 },
    async (seed) => {
      const random = new Random(seed);
      /** Each has its key, and the listings of its `latest` checkpoint and its `named` ones. */
      const sandboxes = [];
      const templates = new Map();
      const saves = { bases: 0, layers: 0 };

      async function editTree({ key }, count = random.pick([1, 3, 12])) {
        const large = random.chance(0.1) ? `${WRITE_PADDING_COMMAND};` : "";
        await runCommand(key, `${large} python3 - ${random.id()} ${count}`, { stdin: EDITS });
        return listTree(key);
      }

      async function editAndSave(sandbox, call) {
        const listing = await editTree(sandbox);
        expectOk(await call());
        const [{ layerBytes }] = expectOk(await world.api.listCheckpoints(sandbox.key)).checkpoints;
        saves[layerBytes ? "layers" : "bases"]++;
        sandbox.latest = listing;
        return listing;
      }

      async function saveNamed(sandbox) {
        const name = random.pick(NAMES);
        sandbox.named.set(
          name,
          await editAndSave(sandbox, () => world.api.saveCheckpoint(sandbox.key, name)),
        );
        return name;
      }

      const pickCheckpointName = (sandbox) =>
        sandbox.named.size > 0 ? random.pick([...sandbox.named.keys()]) : saveNamed(sandbox);
      const expectLatest = async ({ key, latest }, overrides) =>
        expect(await listTree(key, overrides)).toBe(latest);

      /** At `MAX_KEYS`, destroys the oldest sandbox, which may be the one that wrote what the new one starts from. */
      async function addSandbox(key, latest) {
        if (sandboxes.length === MAX_KEYS) {
          const [oldest] = sandboxes.splice(0, 1);
          expectOk(await world.api.destroy(oldest.key));
        }
        sandboxes.push({ key, latest, named: new Map() });
        return sandboxes.at(-1);
      }

      const steps = {
        saveNamed,
        async stopAndRestore(sandbox) {
          await editAndSave(sandbox, () => world.api.checkpoint(sandbox.key, "final"));
          await expectLatest(sandbox);
        },
        async fillDisk(sandbox) {
          if (!IS_ROOT) return;
          await editTree(sandbox);
          const path = random.pick(["/workspace/filler", "/workspace/filler", "/srv/filler", "/tmp/filler"]);
          // Each save that is refused frees more of the disk, until one is accepted.
          await runCommand(sandbox.key, `cat /dev/urandom > ${path} 2>/dev/null; sync -f ${path}`);
          for (;;) {
            const listing = await listTree(sandbox.key);
            const outcome = await world.api.checkpoint(sandbox.key, "final");
            if (outcome.ok) {
              sandbox.latest = listing;
              break;
            }
            expect(outcome.refusal.reason).toContain("a checkpoint cannot hold");
            await runCommand(sandbox.key, `truncate -s -${path.startsWith("/srv") ? 16 : 2}M ${path}`);
          }
          await expectLatest(sandbox);
          await runCommand(sandbox.key, `rm -f ${path}`);
          await steps.stopAndRestore(sandbox);
        },
        async loseContainer({ key, latest }) {
          for (const _ of [1, 2]) {
            await editTree({ key });
            await waitUntil(() => world.faults.isAutosaved(key)).toBe(true);
          }
          const listing = await listTree(key);
          for (const other of sandboxes) if (other.key !== key) expectOk(await world.api.abort(other.key));
          await world.killContainers();
          await expectLatest({ key, latest: listing });
          expectOk(await world.api.abort(key));
          await expectLatest({ key, latest });
        },
        async abort(sandbox) {
          await editTree(sandbox);
          expectOk(await world.api.abort(sandbox.key));
          await world.faults.forceCleanup(sandbox.key);
          await expectLatest(sandbox);
        },
        async rollBack(sandbox) {
          const name = await pickCheckpointName(sandbox);
          await editTree(sandbox);
          expectOk(await world.api.restoreCheckpoint(sandbox.key, SHELL, name));
          sandbox.latest = sandbox.named.get(name);
          await expectLatest(sandbox);
        },
        async switchWorkspaceAndReturn(sandbox) {
          await editAndSave(sandbox, () =>
            world.api.ensureSandbox(sandbox.key, { version: 2 }, { mode: "refuse" }),
          );
          await expectLatest(sandbox);
        },
        async deleteNamed(sandbox) {
          const name = await pickCheckpointName(sandbox);
          expectOk(await world.api.deleteCheckpoint(sandbox.key, name));
          sandbox.named.delete(name);
          await world.faults.forceCleanup(sandbox.key);
        },
        async fork(sandbox) {
          const [name, key] = [await pickCheckpointName(sandbox), world.createKey()];
          expectOk(await world.api.fork(sandbox.key, name, key));
          await expectLatest(await addSandbox(key, sandbox.named.get(name)));
        },
        async saveTemplate(sandbox) {
          const name = `${random.pick(NAMES)}-${seed}`;
          templates.set(name, await editAndSave(sandbox, () => world.api.saveTemplate(sandbox.key, name)));
        },
        async startFromTemplate(source) {
          if (templates.size === 0) await steps.saveTemplate(source);
          const [template, listing] = random.pick([...templates]);
          const sandbox = await addSandbox(world.createKey(), listing);
          await expectLatest(sandbox, { recipe: { ...SHELL, template } });
          if (random.chance(0.5)) {
            expectOk(await world.api.deleteTemplate(template));
            templates.delete(template);
          }
          await steps.stopAndRestore(sandbox);
        },
      };

      const first = await addSandbox(world.createKey());
      await runCommand(first.key, WRITE_PADDING_COMMAND);
      await editTree(first, 120);
      await saveNamed(first);
      const completedSteps = [];
      while (completedSteps.length < STEPS) {
        // Each kind of step comes once in a round.
        const round = completedSteps.slice(
          completedSteps.length - (completedSteps.length % Object.keys(steps).length),
        );
        completedSteps.push(random.pick(Object.keys(steps).filter((name) => !round.includes(name))));
        await steps[completedSteps.at(-1)](random.pick(sandboxes)).catch((error) => {
          error.message += `\nafter ${completedSteps.join(", ")}`;
          throw error;
        });
      }
      for (const sandbox of sandboxes) {
        for (const [name, latest] of sandbox.named) {
          expectOk(await world.api.restoreCheckpoint(sandbox.key, SHELL, name));
          await expectLatest({ ...sandbox, latest });
        }
      }
      expect(saves.layers).toBeGreaterThan(saves.bases);

      for (const name of templates.keys()) expectOk(await world.api.deleteTemplate(name));
      for (const { key } of sandboxes) expectOk(await world.api.destroy(key));
      await waitUntil(() => world.faults.listObjects(first.key)).toEqual([]);
    },
  );
});
