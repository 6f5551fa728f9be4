import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { startGitOrigin } from "../../local/git-origin.ts";
import { startStack } from "../../local/stack.ts";
import { createSandbox, startOrigins } from "../e2e/egress/harness.ts";
import {
  createMessageEvents,
  createResponseEvents,
  encodeSse,
  startEventStream,
} from "../e2e/egress/model-provider.ts";
import { createRecipe, ENV, SECRETS } from "../unit/egress/fixtures.ts";
import { installAgents } from "./agent-programs.ts";

const COMMAND = "echo $((6 * 7))-from-the-tool | tee result";
const TOOL_OUTPUT = "42-from-the-tool";
const FINAL_MESSAGE = "The work is done.";

/** Each agent's shell tool. */
const CALLS = [
  { name: "Bash", input: { command: COMMAND } },
  { name: "bash", input: { command: COMMAND, description: "Computes the result" } },
  { name: "exec_command", input: { cmd: COMMAND } },
  { name: "exec", input: `text((await tools.exec_command(${JSON.stringify({ cmd: COMMAND })})).output)` },
];

// Every response uses 1,000 fresh tokens, 10,000 cached ones and 100 of output.
const MESSAGE_USAGE = { input_tokens: 1000, cache_read_input_tokens: 10_000, output_tokens: 100 };
const RESPONSE_USAGE = {
  input_tokens: 11_000,
  input_tokens_details: { cached_tokens: 10_000 },
  output_tokens: 100,
  output_tokens_details: { reasoning_tokens: 0 },
  total_tokens: 11_100,
};

const collectTools = ({ tools = [], input = [] }) => [
  ...tools,
  ...[...tools, ...input].flatMap(collectTools),
];

/** Calls the shell tool, and sends `FINAL_MESSAGE` once a request contains the tool's output. */
function createModelHandler(createEvents, usage) {
  return ({ body }, response) => {
    const request = JSON.parse(body);
    const offered = collectTools(request).map(({ name }) => name);
    const call = !body.includes(TOOL_OUTPUT) && CALLS.find(({ name }) => offered.includes(name));
    startEventStream(response);
    const reply = call ? { call } : { text: FINAL_MESSAGE };
    for (const event of createEvents({ model: request.model, usage, ...reply }))
      response.write(encodeSse(event));
    response.end();
  };
}

let git;
let web;
let stack;

beforeAll(async () => {
  const toolDirs = [installAgents()];
  git = await startGitOrigin({ "acme/app": { "README.md": "app" } });
  web = await startOrigins({
    "api.anthropic.com": createModelHandler(createMessageEvents, MESSAGE_USAGE),
    "api.openai.com": createModelHandler(createResponseEvents, RESPONSE_USAGE),
  });
  stack = await startStack({ origins: { ...web.origins, "github.com": git.url }, vars: ENV, toolDirs });
});

beforeEach(() => {
  web.requests.length = 0;
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop()]);
});

/** Runs an agent to its end. Returns the requests that its provider got, and what the key was charged. */
async function runAgent(command) {
  await using box = createSandbox(stack, createRecipe({ profiles: ["model-api"] }));
  expect(await box.run(`${command} 'Work it out.'`)).toContain(FINAL_MESSAGE);
  expect(await box.run("cat result")).toBe(TOOL_OUTPUT);
  const keys = [SECRETS.ANTHROPIC_API_KEY, `Bearer ${SECRETS.OPENAI_API_KEY}`];
  for (const { headers } of web.requests)
    expect(keys).toContain(headers["x-api-key"] ?? headers.authorization);
  const requests = web.requests.map(({ body }) => JSON.parse(body));
  expect(requests.filter(({ stream }) => !stream)).toEqual([]);
  return {
    requests,
    models: requests.map(({ model: createModelHandler }) => createModelHandler).sort(),
    meter: (await box.facade.spend(box.key)).execution,
    denials: await box.getDenials(),
  };
}

test("Claude Code works at its defaults, and its model is charged the listed price", async () => {
  const { requests, models, meter } = await runAgent("claude --dangerously-skip-permissions -p");
  expect(models).toEqual(["claude-opus-5-6", "claude-opus-5-6"]);
  expect(requests[0].max_tokens).toBe(128_000);
  // $4 in, $0.20 cached and $20 out.
  expect(meter).toEqual({ spentUsd: 2 * 0.008, reservedUsd: 0, capUsd: 10 });
});

test("Codex works at its defaults, with no refused WebSocket", async () => {
  const { models, meter, denials } = await runAgent("codex exec --dangerously-bypass-approvals-and-sandbox");
  expect(models).toEqual(["gpt-6.3-astra", "gpt-6.3-astra"]);
  expect(denials.filter(({ host }) => host === "api.openai.com")).toEqual([]);
  // $8 in, $0.40 cached and $40 out.
  expect(meter).toEqual({ spentUsd: 2 * 0.016, reservedUsd: 0, capUsd: 10 });
});

test("Codex goes on without the search tool that it offers to an older model", async () => {
  const { requests, meter, denials } = await runAgent(
    "codex exec -m gpt-5.5 --dangerously-bypass-approvals-and-sandbox",
  );
  expect(requests.flatMap(collectTools).map(({ type }) => type)).not.toContain("web_search");
  expect(denials.filter(({ host }) => host === "api.openai.com")).toMatchObject([
    { reason: expect.stringMatching(/sent without.*: web_search/), count: 2 },
  ]);
  // $5 in, $0.50 cached and $30 out.
  expect(meter).toEqual({ spentUsd: 2 * 0.013, reservedUsd: 0, capUsd: 10 });
});

test("OpenCode works at its defaults, and its listed models are charged exactly", async () => {
  const { models, meter } = await runAgent("opencode run --auto");
  expect(models).toEqual(["claude-haiku-5-5", "claude-sonnet-4-6", "claude-sonnet-4-6"]);
  // Twice at $3, $0.30 and $15, and a title at $0.10, $0.01 and $0.50.
  expect(meter).toEqual({ spentUsd: 0.01525, reservedUsd: 0, capUsd: 10 });
});
