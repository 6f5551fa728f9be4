import { getExecutionStub } from "../actors/addresses.ts";
import type { Terminal } from "../actors/execution/api.ts";
import type { SandboxName } from "../actors/names.ts";
import { LIMITS } from "../contract/index.ts";
import { attachSocket } from "../facade/attach.ts";
import { SECOND_MS, sleep } from "../runtime/time.ts";
import { type AppContext, createHttpError, requireWebSocketUpgrade } from "./context.ts";
import { hasCredentialEnded } from "./credentials.ts";
import {
  createConsumerService,
  createIntegerSchema,
  createUnknownKeyError,
  parseQuery,
  parseSandboxName,
} from "./inputs.ts";
import { callOperation } from "./operations.ts";
import { recordAction } from "./record.ts";

const DEFAULT_SIZE = { cols: 80, rows: 24 };
/** The maximum delay between an operator's sign-out and the closing of their terminal. */
const CREDENTIAL_CHECK_INTERVAL_MS = 2 * SECOND_MS;

/** A WebSocket to a new shell in a running sandbox. The shell ends with the socket, or with the operator's credential. */
export async function openTerminal(c: AppContext): Promise<Response> {
  const name = parseSandboxName(c);
  const dimensionSchema = createIntegerSchema(1, LIMITS.terminalCells);
  const size = {
    cols: parseQuery(c, "cols", dimensionSchema) ?? DEFAULT_SIZE.cols,
    rows: parseQuery(c, "rows", dimensionSchema) ?? DEFAULT_SIZE.rows,
  };
  const inspection = await getExecutionStub(c.env, name.id).inspect();
  if (!inspection) throw createUnknownKeyError(name);
  if (!["idle", "busy"].includes(inspection.state))
    throw createHttpError(
      409,
      `sandbox ${JSON.stringify(name.key)} is ${inspection.state}, and a terminal needs one that is running`,
    );
  requireWebSocketUpgrade(c);

  const terminal = await callOperation(c.env, name.id, "openTerminal", c.var.operator.name, size);
  const service = createConsumerService(c, name.consumer);
  const signedOut = new AbortController();
  const attached = attachSocket(service, { ...terminal, key: name.key }, signedOut.signal);
  const socketClosed = attached.then(({ closed }) => closed).catch(() => undefined);
  c.executionCtx.waitUntil(socketClosed.then(() => service.stopDetached(name.key, terminal.processId)));
  c.executionCtx.waitUntil(
    renewWhileAuthorized(c, name, terminal, socketClosed).finally(() => signedOut.abort()),
  );
  await recordAction(c, "terminal", { ...name, pool: inspection.pool, detail: terminal.logPath });
  return (await attached).response;
}

/**
 * Renews the terminal until the socket closes or the credential ends. A credential that cannot be checked counts as
 * ended.
 */
async function renewWhileAuthorized(
  c: AppContext,
  { id }: SandboxName,
  { processId }: Terminal,
  socketClosed: Promise<void>,
): Promise<void> {
  const isClosed = socketClosed.then(() => true);
  while (!(await Promise.race([isClosed, sleep(CREDENTIAL_CHECK_INTERVAL_MS)]))) {
    if (await hasCredentialEnded(c.env, c.var.operator).catch(() => true)) return;
    await callOperation(c.env, id, "renewTerminal", processId).catch(() => undefined);
  }
}
