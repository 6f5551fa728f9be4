import { beforeAll, expect, test } from "vitest";
import { KEY } from "./calls.ts";
import { CASES } from "./cases.ts";
import { useCappedWorld } from "./harness.ts";
import { STATED_LIMITS } from "./limits-page.ts";

const world = useCappedWorld();

beforeAll(() => world.runShell(KEY, "echo intact > file"));

test.for(STATED_LIMITS.filter(({ name }) => name in CASES))("ten times $name", async ({ name, stated }) => {
  await CASES[name](world, 10 * stated, name);
  expect(await world.runCommand(KEY, "cat file")).toMatchObject({
    receipt: { tail: "intact\n" },
    ensured: { generation: 1, container: 1 },
  });
});
