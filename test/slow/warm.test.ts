import { expect, test } from "vitest";
import { formatPoolTable } from "../../cli/status.ts";
import { APP, createInput, expectOk, REFUSE, SHELL, useWorld, waitUntil } from "../support/world.ts";

const world = useWorld({
  main: "test/slow/warm.worker.ts",
  consumers: { dispatcher: "DispatcherFacade", warm: "WarmFacade", faults: "Faults" },
  vars: { POOL_CAPS: '{"lean": 1}' },
});

const fetchAsOperator = (path) =>
  fetch(world.stack.url + path, { headers: { authorization: `Bearer ${world.stack.token}` } });
const getPids = () => world.stack.sandboxes().map(({ pid }) => pid);
const waitUntilWarm = () =>
  waitUntil(() => world.getPoolStatus()).toMatchObject({ busy: 1, warm: 1, byConsumer: { warm: 1 } });

test("a warm sandbox is assigned once, is replaced, and is evicted for another consumer", async () => {
  const api = world.stack.facade("warm");
  const runShell = async (key, command) =>
    expectOk(await api.execUnderGrant(key, createInput(command, { recipe: APP }))).receipt.tail;
  await waitUntilWarm();
  const warm = getPids();
  const { pools } = await (await fetchAsOperator("/admin/pools")).json();
  expect(pools[0].holders).toMatchObject([{ consumer: "warm", state: "warm" }]);
  expect(formatPoolTable({ pools })).toContain("1 (1 warm)");
  expect(await (await fetchAsOperator("/admin/metrics")).text()).toContain(
    'substrate_pool_warm{pool="lean"} 1',
  );
  const { consumers } = await (await fetchAsOperator("/admin/consumers")).json();
  expect(consumers).toContainEqual(expect.objectContaining({ running: 0, warm: { ready: 1, wanted: 1 } }));
  const first = expectOk(await api.createSandbox(APP));
  expect(first).toMatchObject({ generation: 1, source: "checkout" });
  expect(await runShell(first.key, "touch mine /tmp/mine; cat README.md")).toBe("first\n");
  expect(getPids()).toEqual(warm);
  expect(await api.createSandbox(APP)).toMatchObject({ refusal: { kind: "admission-refused" } });
  expectOk(await api.finish(first.key));

  await waitUntilWarm();
  const second = expectOk(await api.createSandbox(APP));
  expect(await runShell(second.key, "ls . /tmp")).not.toContain("mine");
  expect((await api.listSandboxes()).sandboxes.map(({ key }) => key)).toEqual([first.key, second.key].sort());
  expectOk(await api.finish(second.key));

  await waitUntilWarm();
  expectOk(await world.api.ensureSandbox(world.createKey(), SHELL, REFUSE));
  expect(getPids()).toHaveLength(1);
  expect((await world.getPoolStatus()).byConsumer).toEqual({ dispatcher: 1 });
});
