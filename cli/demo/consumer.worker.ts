// The demo's consumer: an ordinary Worker whose only link to Substrate is a service binding.
import type { Substrate } from "../../src/contract/index.ts";
import { getErrorMessage } from "../../src/runtime/refusal.ts";
import { type DemoRequest, END_MARKER, type StepReport } from "./report.ts";
import { createDemoSteps, type Step } from "./steps.ts";

export default {
  async fetch(request: Request, env: { SUBSTRATE: Substrate }, ctx: ExecutionContext): Promise<Response> {
    const { readable, writable } = new TextEncoderStream();
    ctx.waitUntil(
      runSteps(createDemoSteps(env.SUBSTRATE, await request.json<DemoRequest>()), writable.getWriter()),
    );
    // Compression would buffer the reports.
    return new Response(readable, { headers: { "content-encoding": "identity" } });
  },
};

async function runSteps(steps: Step[], writer: WritableStreamDefaultWriter<string>): Promise<void> {
  for (const [title, run] of steps) {
    const startedAt = Date.now();
    const result = await run().then(
      (lines) => ({ passed: true, lines }),
      (error) => ({ passed: false, lines: getErrorMessage(error).split("\n") }),
    );
    const report: StepReport = { title, durationMs: Date.now() - startedAt, ...result };
    await writer.write(`${JSON.stringify(report)}\n`);
    if (!result.passed) return writer.close();
  }
  await writer.write(END_MARKER);
  await writer.close();
}
