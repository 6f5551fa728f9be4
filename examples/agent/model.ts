export type ToolUse = { type: "tool_use"; id: string; input: { command: string } };
export type Block = ToolUse | { type: "text"; text: string };
export type ToolResult = { type: "tool_result"; tool_use_id: string; content: string };
export type Message = { role: "user" | "assistant"; content: string | Block[] | ToolResult[] };

export type ModelEnv = { MODEL: string; ANTHROPIC_API_KEY: string };

/** The model chooses a command and nothing else: no key, recipe, pool, image or approval. */
const BASH_TOOL = {
  name: "bash",
  description: "Runs a bash command in a checkout of the repository, and returns the end of its output.",
  input_schema: { type: "object", properties: { command: { type: "string" } }, required: ["command"] },
};

export async function callModel(env: ModelEnv, messages: Message[]): Promise<Block[]> {
  const response = await fetch("https://api.anthropic.com/v1/messages", {
    method: "POST",
    headers: {
      "x-api-key": env.ANTHROPIC_API_KEY,
      "anthropic-version": "2023-06-01",
      "content-type": "application/json",
    },
    body: JSON.stringify({ model: env.MODEL, max_tokens: 4096, tools: [BASH_TOOL], messages }),
  });
  if (!response.ok) throw new Error(`The model API responded with status ${response.status}.`);
  return (await response.json<{ content: Block[] }>()).content;
}
