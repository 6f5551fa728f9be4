import { defineConsumer, defineModelProvider } from "../../src/define.ts";

export * from "../../src/index.ts";
export { default } from "../../src/index.ts";

const credential = { secretName: "ACME_KEY" };

export class AgentFacade extends defineConsumer({
  name: "agent",
  profiles: [
    "model-api",
    defineModelProvider({
      name: "acme-claude",
      api: "anthropic",
      baseUrl: "https://llm.acme.dev/a",
      credential,
    }),
    defineModelProvider({
      name: "acme-gpt",
      api: "openai",
      baseUrl: "https://llm.acme.dev/o/v1",
      credential,
    }),
  ],
  enforcement: ["enforce"],
  pool: "task",
  egressWithoutRepo: true,
  budget: { executionUsd: 10, consumerUsd: 1000 },
}) {}
