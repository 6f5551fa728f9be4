import { World } from "./world.ts";

const SECOND_MS = 1000;
const COMMAND_MS = 300;
/** The sandboxes start over this time. */
const RAMP_MS = 5 * SECOND_MS;
const DRAIN_MS = 30 * SECOND_MS;

/**
 * Has each of `sandboxes` run a command a second for `seconds`, with the real Feed and no faults. Returns the
 * requests a second that the busiest object of each class got, and how the Feed fared. `product` needs `withFeed`.
 */
export async function runLoad(product, { sandboxes, seconds }) {
  const settings = {
    POOL_CAPS: { lean: sandboxes, browser: 0, agent: 0, task: 0 },
    CONTAINERS_CEILING: sandboxes,
    TICKET_TTL_MS: 600_000,
    IDLE_LIMIT_MS: 600_000,
    LOG_RETENTION_DAYS: 14,
  };
  const world = new World(product, 1, { faults: {}, settings });
  const { clock, random, commands, env } = world;
  const requests = new Map();
  const ages = [];
  world.listen({
    called(actor, { method, args }) {
      const bySecond = requests.get(actor) ?? [];
      const second = Math.floor(clock.elapsed / SECOND_MS);
      bySecond[second] = (bySecond[second] ?? 0) + 1;
      requests.set(actor, bySecond);
      if (method === "ingest") ages.push(...JSON.parse(args[0].events).map(({ at }) => clock.now - at));
    },
  });

  let ran = 0;
  async function work(number) {
    const { id: sandbox, key, api } = world.sandbox("dispatcher", `key-${number}`);
    await clock.sleep(random.between(0, RAMP_MS));
    while (clock.elapsed < RAMP_MS + seconds * SECOND_MS) {
      const id = commands.length;
      const input = {
        recipe: { version: 1 },
        command: `job ${id}`,
        idempotencyKey: `job-${id}`,
        logPath: "run.log",
      };
      commands.push({
        id,
        sandbox,
        consumer: "dispatcher",
        input,
        ms: COMMAND_MS,
        quiet: true,
        exitCode: 0,
        output: Buffer.from("ok"),
      });
      const [outcome] = await Promise.all([api.execUnderGrant(key, input), clock.sleep(SECOND_MS)]);
      if (!outcome.ok) throw new Error(`a command was refused: ${JSON.stringify(outcome.refusal)}`);
      ran++;
    }
  }
  let totals;
  const finished = Promise.all(Array.from({ length: sandboxes }, (_, number) => work(number))).then(
    async () => {
      await clock.sleep(DRAIN_MS);
      totals = await env.FEED.getByName("feed").statistics();
    },
  );
  await clock.runUntil(() => totals, RAMP_MS + seconds * SECOND_MS + 2 * DRAIN_MS);
  await finished;
  world.close();

  const getRates = ({ actors }) => {
    const all = [...actors.values()].map((actor) => requests.get(actor) ?? []);
    const steady = (bySecond) =>
      bySecond
        .slice(RAMP_MS / SECOND_MS, RAMP_MS / SECOND_MS + seconds)
        .reduce((sum, count) => sum + count, 0);
    return {
      objects: all.length,
      steady: Math.round((10 * Math.max(...all.map(steady))) / seconds) / 10,
      busiestSecond: Math.max(...all.flat()),
    };
  };
  ages.sort((a, b) => a - b);
  return {
    requestsPerSecond: {
      Execution: getRates(env.EXECUTIONS),
      PoolActor: getRates(env.POOLS),
      ConsumerActor: getRates(env.CONSUMERS),
      Feed: getRates(env.FEED),
    },
    commands: { ran, inFeed: totals.events.lean.command.finished },
    lostEvents: totals.lostEvents,
    eventAgeMs: { p50: ages[ages.length >> 1], p99: ages[Math.floor(ages.length * 0.99)] },
  };
}
