import { WorkflowEntrypoint, type WorkflowEvent, type WorkflowStep } from "cloudflare:workers";
import { attest, durable, sandbox, unwrap } from "substrate-sandboxes/client";
import { describeRefusal, type Substrate, type SubstrateRepoRef } from "substrate-sandboxes/contract";
import { callModel, type Message, type ModelEnv, type ToolResult } from "./model.ts";

const MAX_TURNS = 50;

export type TaskParams = { repo: SubstrateRepoRef; goal: string };
/** `effects` names what the command may write, such as `refs/heads/main`, if the default is too narrow. */
export type Decision = { approved: boolean; by: string; effects?: string[] };
export type Env = ModelEnv & { SUBSTRATE: Substrate; TASKS: Workflow<TaskParams>; APPROVALS_URL: string };

/** A model's turn loop. An irreversible command checkpoints the sandbox until a person decides. */
export class Task extends WorkflowEntrypoint<Env, TaskParams> {
  override async run(
    { instanceId: taskId, payload }: WorkflowEvent<TaskParams>,
    step: WorkflowStep,
  ): Promise<string> {
    const { repo, goal } = payload;
    const box = sandbox(this.env.SUBSTRATE, taskId, {
      version: 1,
      repo,
      profiles: ["js-install", "repo-write"],
    });
    const flow = durable(step, taskId);

    const runTool = async (ordinal: number, command: string): Promise<string> => {
      let outcome = await flow.exec(box, `tool-${ordinal}`, command);
      if (!outcome.ok && outcome.refusal.kind === "approval-required") {
        // A person may take days, so the work goes to R2 and the slot to someone else.
        await step.do(`park ${ordinal}`, async () => void unwrap(await box.checkpoint("awaiting-approval")));
        const { approved, by, effects } = await this.#requestApproval(step, { taskId, ordinal, command });
        if (!approved) return `${by} declined this command.`;
        const approval = await attest(command, { taskId, ordinal, approvedBy: by, effects });
        outcome = await flow.exec(box, `tool-${ordinal}-approved`, command, { approval });
      }
      if (!outcome.ok) return `Not run: ${describeRefusal(outcome.refusal)}`;
      return `Exit code ${outcome.receipt.exitCode}\n${outcome.receipt.tail}`;
    };

    const messages: Message[] = [{ role: "user", content: goal }];
    let ordinal = 0;
    let finalText = `Stopped after ${MAX_TURNS} turns.`;
    for (let turn = 1; turn <= MAX_TURNS; turn++) {
      const blocks = await step.do(`think ${turn}`, () => callModel(this.env, messages));
      const results: ToolResult[] = [];
      for (const { id, input } of blocks.filter((block) => block.type === "tool_use")) {
        results.push({
          type: "tool_result",
          tool_use_id: id,
          content: await runTool(++ordinal, input.command),
        });
      }
      if (results.length === 0) {
        finalText = blocks.map((block) => (block.type === "text" ? block.text : "")).join("");
        break;
      }
      messages.push({ role: "assistant", content: blocks }, { role: "user", content: results });
    }
    await step.do("finish", async () => void unwrap(await box.checkpoint("final")));
    return finalText;
  }

  async #requestApproval(
    step: WorkflowStep,
    request: { taskId: string; ordinal: number; command: string },
  ): Promise<Decision> {
    await step.do(`ask ${request.ordinal}`, async () => {
      const { ok, status } = await fetch(this.env.APPROVALS_URL, {
        method: "POST",
        body: JSON.stringify(request),
      });
      if (!ok) throw new Error(`APPROVALS_URL responded with status ${status}.`);
    });
    const type = `decision-${request.ordinal}`;
    return (await step.waitForEvent<Decision>(type, { type, timeout: "7 days" })).payload;
  }
}
