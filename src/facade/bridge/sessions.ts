import * as v from "valibot";
import { generateKey } from "../../actors/names.ts";
import { isRefusal } from "../../client/agent/advice.ts";
import type { AgentSandbox } from "../../client/agent/agent-sandbox.ts";
import { OBJECT_MESSAGE } from "../../contract/fields.ts";
import { envSchema } from "../../contract/job-schemas.ts";
import type { Schema } from "../../contract/schema-type.ts";
import { pathSchema } from "../../contract/schemas.ts";
import { parseBody } from "../http/bodies.ts";
import { type ApiContext, createHttpError, parseInput } from "../http/context.ts";
import { getAgent, runScript } from "./agent.ts";

// A session is a file that holds a shell's working directory and exported variables. It is in the home directory, so it persists across a stop.

const SESSION_DIRECTORY = "/root/.substrate/sessions";
/** Bash sets these itself, and would count `SHLVL` up with each command. */
const PRINT_STATE_SCRIPT = `(unset SHLVL OLDPWD PWD _; export -p; printf 'cd %q\\n' "$(pwd)")`;

const idSchema: Schema<string> = v.pipe(
  v.string("must be a string"),
  v.trim(),
  v.regex(/^\w[\w.-]{0,127}$/, "must be up to 128 letters, digits, dots, dashes or underscores"),
);

const sessionSchema = v.object(
  { id: v.nullish(idSchema, generateKey), cwd: v.nullish(pathSchema), env: v.nullish(envSchema) },
  OBJECT_MESSAGE,
);

function getSessionFile(field: string, id: string | undefined): string {
  return `${SESSION_DIRECTORY}/${parseInput(field, idSchema, id)}`;
}

export async function createSession(c: ApiContext): Promise<Response> {
  const { id, cwd, env } = await parseBody(c, sessionSchema);
  const file = getSessionFile("body.id", id);
  const script = `mkdir -p ${SESSION_DIRECTORY} && { [ -e ${file} ] || ${PRINT_STATE_SCRIPT} >${file}; }`;
  await runScript(getAgent(c), script, { status: 400, cwd: cwd ?? undefined, env: env ?? undefined });
  return c.json({ id });
}

export async function deleteSession(c: ApiContext): Promise<Response> {
  const file = getSessionFile("session", c.req.param("session"));
  await getAgent(c).request((box) => box.removeFile(file));
  return c.body(null, 204);
}

/** Makes a command start from the session's state, and leave its own there. Throws HTTP 404 for an unknown session. */
export async function wrapInSession(
  agent: AgentSandbox,
  id: string | undefined,
  command: string,
): Promise<string> {
  if (!id) return command;
  const file = getSessionFile("Session-Id", id);
  await agent
    .request((box) => box.stat(file))
    .catch((error: unknown) => {
      throw isRefusal(error, "not-found") ? createHttpError(404, `there is no session ${id}`) : error;
    });
  const save = `[ -e ${file} ] && ${PRINT_STATE_SCRIPT} >${file}~$$ && /bin/mv ${file}~$$ ${file}`;
  return `unset $(compgen -e); . ${file}; save_session() { ${save}; }; trap save_session EXIT\n${command}`;
}
