import {
  FILE_SERVER_PORT,
  fileServerCalls,
  SUPERVISOR_PORT,
  TOKEN_HEADER,
  TOKEN_VARIABLE,
} from "../../containers/protocol.ts";
import { getExecutionStub } from "../../src/actors/addresses.ts";
import { createSandboxName } from "../../src/actors/names.ts";
import * as support from "../support/faults.worker.ts";

export * from "../support/faults.worker.ts";
export { default } from "../support/faults.worker.ts";

export class Execution extends support.Execution {
  #boot;

  constructor(ctx, env) {
    const boot = {};
    const start = ctx.container.start.bind(ctx.container);
    ctx.container.start = (options) => {
      boot.token = options.env[TOKEN_VARIABLE];
      start({ ...options, ...(boot.entrypoint && { entrypoint: boot.entrypoint }) });
      boot.entrypoint = undefined;
    };
    super(ctx, env);
    this.#boot = boot;
  }

  bootNextWith(entrypoint) {
    this.#boot.entrypoint = entrypoint;
  }

  async callSupervisor(call, body) {
    const init = { method: "POST", headers: { [TOKEN_HEADER]: this.#boot.token }, body };
    const response = await this.ctx.container
      .getTcpPort(Object.hasOwn(fileServerCalls, call) ? FILE_SERVER_PORT : SUPERVISOR_PORT)
      .fetch(`http://supervisor/${call}`, init);
    return { status: response.status, text: await response.text() };
  }
}

export class Faults extends support.Faults {
  callExecution(key, method, ...args) {
    return getExecutionStub(this.env, createSandboxName("dispatcher", key).id)[method](...args);
  }
}
