import { setTimeout } from "node:timers/promises";
import type { Command } from "commander";
import { POOL_NAMES } from "../src/contract/admission.ts";
import type { PoolsReply } from "../src/contract/feed.ts";
import type { AdminClient } from "../src/operator/client/admin-client.ts";
import { withProgress } from "./output.ts";
import { addSandboxArguments, createRemoteCommand, parseSandboxRef, type RemoteContext } from "./remote.ts";
import { formatPoolTable } from "./status.ts";

const DRAIN_POLL_MS = 500;
const POOL_HELP = `${POOL_NAMES.join(", ")}, or a declared image class`;

export function createActionCommands(): Command[] {
  return [
    ...[
      createRemoteCommand(
        "abort",
        "stop a sandbox now, losing changes since its last checkpoint",
        abortSandbox,
      ),
      createRemoteCommand(
        "checkpoint",
        "save a sandbox's workspace, stop it and free its slot",
        checkpointSandbox,
      ),
      createRemoteCommand("cancel", "kill a sandbox's running command, and keep the sandbox", cancelJob),
      createRemoteCommand("dequeue", "remove a waiting key from its pool's queue", dequeueKey).requiredOption(
        "--pool <POOL>",
        POOL_HELP,
      ),
    ].map(addSandboxArguments),
    createRemoteCommand("drain", "stop admitting keys to a pool; running sandboxes continue", drainPool)
      .argument("<pool>", POOL_HELP)
      .option("--wait", "return only when the pool is empty"),
    createRemoteCommand("resume", "admit keys to a drained pool again", resumePool).argument(
      "<pool>",
      POOL_HELP,
    ),
    createRemoteCommand("cap", "change caps within the ceiling, without a deploy", setPoolCaps).argument(
      "<pool=slots...>",
      'such as lean=8 task=2; "lean=default" restores the configured cap',
    ),
  ];
}

async function abortSandbox({ client, args, print }: RemoteContext<object>): Promise<void> {
  const reply = await withProgress("Aborting", client.abort(parseSandboxRef(args)));
  print(reply, () => `Aborted. Processes killed: ${reply.killed}.`);
}

async function checkpointSandbox({ client, args, print }: RemoteContext<object>): Promise<void> {
  print(
    await withProgress("Saving", client.checkpoint(parseSandboxRef(args))),
    () => "Checkpointed and stopped.",
  );
}

async function cancelJob({ client, args, print }: RemoteContext<object>): Promise<void> {
  const reply = await withProgress("Cancelling", client.cancel(parseSandboxRef(args)));
  print(reply, () => (reply.cancelled ? "Cancelled." : "No command is running."));
}

async function dequeueKey({ client, args, flags, print }: RemoteContext<{ pool: string }>): Promise<void> {
  print(await client.removeWaiter(flags.pool, parseSandboxRef(args)), () => "Removed from the queue.");
}

async function drainPool({
  client,
  args: [pool = ""],
  flags,
  print,
}: RemoteContext<{ wait?: true }>): Promise<void> {
  const drained = await client.setDraining(pool, true);
  const reply = flags.wait
    ? await withProgress("Waiting for the pool to empty", waitForEmptyPool(client, pool.trim().toLowerCase()))
    : drained;
  print(reply, () => formatPoolTable(reply));
}

async function waitForEmptyPool(client: AdminClient, name: string): Promise<PoolsReply> {
  for (;;) {
    const reply = await client.listPools();
    if (reply.pools.every(({ pool, holders }) => pool !== name || holders.length === 0)) return reply;
    await setTimeout(DRAIN_POLL_MS);
  }
}

async function resumePool({ client, args: [pool = ""], print }: RemoteContext<object>): Promise<void> {
  const reply = await client.setDraining(pool, false);
  print(reply, () => formatPoolTable(reply));
}

async function setPoolCaps({ client, args, print }: RemoteContext<object>): Promise<void> {
  const changes = args.map((change) => {
    const [, pool, slots] = /^\s*([\w-]+)\s*=\s*(?:(\d+)|default)\s*$/i.exec(change) ?? [];
    if (!pool) throw new Error(`argument "${change}" must be POOL=SLOTS or POOL=default, such as lean=8`);
    return [pool, slots === undefined ? null : Number(slots)];
  });
  const reply = await client.setCaps(Object.fromEntries(changes));
  print(reply, () => formatPoolTable(reply));
}
