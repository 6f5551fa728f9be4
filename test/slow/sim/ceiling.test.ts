import { beforeAll, expect, test } from "vitest";
import { loadProduct } from "../../sim/product.ts";
import { World } from "../../sim/world.ts";

const HISTORIES = 150;
const STEPS = 40;
const MINUTE_MS = 60_000;
const POOLS = ["lean", "browser", "agent", "task"];
const FAULTS = { requestLost: 0.05, replyLost: 0.05, longDelay: 0.03, reset: 0.01, resetAfterCommit: 0.01 };
const DEPLOYMENTS = [
  { POOL_CAPS: { lean: 3, browser: 1, agent: 1, task: 3 }, CONTAINERS_CEILING: 8 },
  { POOL_CAPS: { lean: 5, browser: 1, agent: 1, task: 1 }, CONTAINERS_CEILING: 8 },
  { POOL_CAPS: { lean: 1, browser: 1, agent: 3, task: 1 }, CONTAINERS_CEILING: 6 },
  { POOL_CAPS: { lean: 3, browser: 3, agent: 1, task: 3 }, CONTAINERS_CEILING: 12 },
  // Misconfigured.
  { POOL_CAPS: { lean: 9, browser: 1, agent: 1, task: 3 }, CONTAINERS_CEILING: 8 },
];

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Operators change caps, deploys come and are rolled back, and keys take every slot that they can. */
async function runHistory(product, seed) {
  const world = new World(product, seed, {
    faults: FAULTS,
    settings: { ...DEPLOYMENTS[0], TICKET_TTL_MS: 120 * MINUTE_MS },
  });
  const { clock, random } = world;
  const pool = (name) => world.env.POOLS.getByName(name);
  const held = new Map();
  const reached = { refusedChanges: 0, changes: 0, atCeiling: 0 };
  let [current, previous] = [DEPLOYMENTS[0], DEPLOYMENTS[0]];
  let keys = 0;

  world.listen({
    published(_actor, { action, key, pool: name, cap }) {
      if (action === "released" || action === "expired") held.delete(key);
      if (action !== "admitted") return;
      held.set(key, name);
      const ceiling = current.CONTAINERS_CEILING;
      const own = [...held.values()].filter((each) => each === name).length;
      world.require(held.size <= ceiling, "ceiling", `${held.size} are busy, under a ceiling of ${ceiling}`);
      world.require(own <= cap, "cap", `${own} are busy in ${name}, whose cap is ${cap}`);
      if (held.size === ceiling) reached.atCeiling++;
    },
  });
  const deploy = (settings) => {
    [previous, current] = [current, settings];
    world.env = { ...world.env, ...settings };
    for (const actor of world.env.POOLS.actors.values()) actor.reset();
  };
  const take = (name) =>
    pool(name).reserve(product.createSandboxName("dispatcher", `key-${keys++}`), { mode: "refuse" });
  const free = ([key, name]) => pool(name).release(product.createSandboxName("dispatcher", key).id);
  const fill = async (name) => {
    while ((await take(name)).ok);
  };
  const steps = [
    () => deploy(random.pick(DEPLOYMENTS)),
    () => deploy(previous),
    ...Array(3).fill(async () => {
      const cap = () => (random.chance(0.15) ? null : random.between(0, 5));
      const refusal = await pool("lean").changeCaps({
        [random.pick(POOLS)]: cap(),
        [random.pick(POOLS)]: cap(),
      });
      reached[refusal ? "refusedChanges" : "changes"]++;
    }),
    ...Array(4).fill(() => fill(random.pick(POOLS))),
    ...Array(2).fill(() => Promise.all([...held].filter(() => random.chance(0.5)).map(free))),
  ];

  async function play() {
    for (let step = 0; step < STEPS; step++) {
      void Promise.try(random.pick(steps)).catch(() => {});
      await clock.sleep(random.pick([0, 10, 100, 10_000]));
    }
    world.faults.stop();
    deploy(random.pick([DEPLOYMENTS[0], current === DEPLOYMENTS[4] ? DEPLOYMENTS[0] : current]));
    await clock.sleep(2 * MINUTE_MS);
    await Promise.all([...held].map(free));
    await Promise.all(POOLS.map((name) => pool(name).inspect()));
    await clock.sleep(MINUTE_MS);
    await Promise.all(POOLS.map(fill));
    const pools = await Promise.all(POOLS.map((name) => pool(name).inspect()));
    const caps = pools.map(({ cap }) => cap);
    world.require(sum(caps) <= current.CONTAINERS_CEILING, "ceiling", `the caps have settled at ${caps}`);
    world.require(sum(caps) === held.size, "progress", `only ${held.size} of the slots ${caps} can be had`);
  }
  let done = false;
  const played = play().finally(() => {
    done = true;
  });
  await clock.runUntil(() => done, 100 * MINUTE_MS);
  await played;
  world.close();
  return { violation: world.violation, reached };
}

let product;
beforeAll(async () => {
  product = await loadProduct();
});

test("no admission passes a cap or the ceiling, through changes of caps, deploys, rollbacks and faults", async () => {
  const totals = { refusedChanges: 0, changes: 0, atCeiling: 0 };
  for (let seed = 1; seed <= HISTORIES; seed++) {
    const { violation, reached } = await runHistory(product, seed);
    expect(violation, `seed ${seed}`).toBeUndefined();
    for (const name in totals) totals[name] += reached[name];
  }
  for (const name in totals) expect(totals[name], name).toBeGreaterThan(HISTORIES / 2);
});

test.each([
  [
    "a pool fills its cap without consulting the others",
    "this.admissionLimit - busyCount",
    "this.cap - busyCount",
  ],
  [
    "a pool keeps its share under a lower ceiling",
    "admissionLimit && admissionLimit.ceiling <= this.#ceiling",
    "admissionLimit",
  ],
])("those histories show it when %s", async (_name, from, to) => {
  const broken = await loadProduct({ file: "src/actors/pool/capacity.ts", from, to });
  let caught;
  for (let seed = 1; seed <= HISTORIES && !caught; seed++)
    caught = (await runHistory(broken, seed)).violation;
  expect(caught?.promise).toBe("ceiling");
});
