// The streams of a fake provider, in the formats of Anthropic's messages and OpenAI's responses.

export const encodeSse = (...events) =>
  events
    .map((data) => `${data.type ? `event: ${data.type}\n` : ""}data: ${JSON.stringify(data)}\n\n`)
    .join("");

export const startEventStream = (response) =>
  response.writeHead(200, { "content-type": "text/event-stream" });

export const createMessageStart = (usage, model) => ({
  type: "message_start",
  message: {
    id: "msg_1",
    type: "message",
    role: "assistant",
    model,
    content: [],
    usage: { ...usage, output_tokens: 1 },
  },
});

export const createTextDelta = (text) => ({
  type: "content_block_delta",
  index: 0,
  delta: { type: "text_delta", text },
});

export const createMessageEnd = (output_tokens, stop_reason = "end_turn") => [
  { type: "content_block_stop", index: 0 },
  { type: "message_delta", delta: { stop_reason }, usage: { output_tokens } },
  { type: "message_stop" },
];

/** The events of a complete message that contains `text` or the tool call `call`. */
export function createMessageEvents({ model, usage, text, call }) {
  const content_block = call
    ? { type: "tool_use", id: "toolu_1", name: call.name, input: {} }
    : { type: "text", text: "" };
  const partial_json = JSON.stringify(call?.input);
  return [
    createMessageStart(usage, model),
    { type: "content_block_start", index: 0, content_block },
    ...(call
      ? [{ type: "content_block_delta", index: 0, delta: { type: "input_json_delta", partial_json } }]
      : text.split(/(?= )/).map(createTextDelta)),
    ...createMessageEnd(usage.output_tokens, call && "tool_use"),
  ];
}

/** The events of a complete response that contains `text` or the tool call `call`. A call whose input is text is to a custom tool. */
export function createResponseEvents({ model, usage, text, call }) {
  const toolCall = { id: "item_1", call_id: "call_1", name: call?.name, status: "completed" };
  const message = { id: "item_2", type: "message", role: "assistant", status: "completed" };
  const item = !call
    ? { ...message, content: [{ type: "output_text", text, annotations: [] }] }
    : typeof call.input === "string"
      ? { ...toolCall, type: "custom_tool_call", input: call.input }
      : { ...toolCall, type: "function_call", arguments: JSON.stringify(call.input) };
  const response = { id: "resp_1", object: "response", created_at: 1, model };
  const position = { item_id: item.id, output_index: 0, content_index: 0 };
  return [
    { type: "response.created", response: { ...response, status: "in_progress" } },
    { type: "response.output_item.added", output_index: 0, item: call ? item : { ...message, content: [] } },
    ...(text?.split(/(?= )/) ?? []).map((delta) => ({
      type: "response.output_text.delta",
      ...position,
      delta,
    })),
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { ...response, status: "completed", output: [item], usage } },
  ];
}
