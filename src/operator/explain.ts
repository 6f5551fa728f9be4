import * as v from "valibot";
import { getDefaultConsumer, listConsumers } from "../config/consumers.ts";
import { appendValue, OBJECT_MESSAGE } from "../contract/fields.ts";
import { methodSchema, recipeSchema, urlSchema } from "../contract/schemas.ts";
import { getErrorMessage } from "../runtime/refusal.ts";
import { type AppContext, createHttpError, parseBody } from "./context.ts";
import { createConsumerService } from "./inputs.ts";

const explainSchema = v.object(
  {
    consumer: v.optional(v.string(appendValue("must be a string"))),
    recipe: recipeSchema,
    method: methodSchema,
    url: urlSchema,
  },
  OBJECT_MESSAGE,
);

export async function handleExplain(c: AppContext): Promise<Response> {
  const { consumer, recipe, method, url } = await parseBody(c, explainSchema);
  const service = createConsumerService(
    c,
    consumer ?? getDefaultConsumer(listConsumers().map(({ name }) => name)),
  );
  return c.json(
    await service
      .explainEgress(recipe, method, url)
      .catch((error) => Promise.reject(createHttpError(400, getErrorMessage(error)))),
  );
}
