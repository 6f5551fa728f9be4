const EXECUTION = "src/actors/execution";

/** Each is planted in the bundle alone, and must be caught by the checker of its `promise`. */
export const BUGS = [
  {
    promise: "once",
    name: "a command starts before its intent is durable",
    file: `${EXECUTION}/commands/commands.ts`,
    from: "await storage.sync();",
    to: "",
  },
  {
    promise: "egress",
    name: "the fence stays open after its command",
    file: `${EXECUTION}/commands/fence.ts`,
    from: "this.#open = undefined;\n      close();",
    to: "",
  },
  {
    promise: "cap",
    name: "a pool takes back an expired slot without hearing of the stop",
    file: "src/actors/pool/pool.ts",
    from: "!slot.claim && slot.promisedUntil <= now",
    to: "(slot.claim?.expiresAt ?? slot.promisedUntil) <= now",
  },
  {
    promise: "cap",
    name: "a failed destroy counts as a stop",
    file: `${EXECUTION}/container/machine.ts`,
    from: "if (this.#container.running) throw error;",
    to: "",
  },
  {
    promise: "checkpoint",
    name: "a command leaves the tree marked as saved",
    file: `${EXECUTION}/commands/once.ts`,
    from: "ledger.markUnsaved();",
    to: "",
  },
  {
    promise: "checkpoint",
    name: "a backup is deleted while a checkpoint still uses it",
    file: `${EXECUTION}/workspace/checkpoint-store.ts`,
    from: "before.difference(inUse())",
    to: "before",
  },
  {
    promise: "fifo",
    name: "any caller may take a free slot",
    file: "src/actors/pool/pool.ts",
    from: "this.line.rank(name.id) >= this.freeSlots",
    to: "this.freeSlots <= 0",
  },
  {
    promise: "approval",
    name: "an approval is checked and never spent",
    file: `${EXECUTION}/commands/once.ts`,
    from: "approvals.spend(input);",
    to: "",
  },
  {
    promise: "release",
    name: "a claim that lands after its sender gave up is never returned",
    file: `${EXECUTION}/upkeep.ts`,
    from: "return slot.reportStopped(subject);",
    to: "return;",
  },
  {
    promise: "generation",
    name: "a restore never raises the generation",
    file: `${EXECUTION}/startup.ts`,
    from: "Number(rebuilt)",
    to: "Number(!checkpoint)",
  },
];
