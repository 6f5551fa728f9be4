import { GATEWAY_HOST, SUPERVISOR_PORT } from "../../containers/protocol.ts";
import { getExecutionStub } from "../../src/actors/addresses.ts";
import { createSandboxName } from "../../src/actors/names.ts";
import * as support from "../support/faults.worker.ts";

// Substitutes for an old release's Execution until `simulateDeploy`, by translating the current one's messages.

export * from "../support/faults.worker.ts";
export { default } from "../support/faults.worker.ts";

function translateRequest(protocol, { pauseEpoch, deleteJobIds, availableBytes, ...fields }) {
  if (protocol === 1 && fields.fence) fields.fence.pauseDetached = false;
  return { ...fields, pauses: pauseEpoch, forget: deleteJobIds, roomBytes: availableBytes };
}

async function translateResponse(response) {
  const { roomBytes, over, ...fields } = await response.json();
  const body = JSON.stringify({ ...fields, availableBytes: roomBytes, baseId: over });
  return new Response(body, {
    status: response.status,
    headers: { "content-length": String(Buffer.byteLength(body)) },
  });
}

export class Execution extends support.Execution {
  /** Until this instance is reset, containers run `entrypoint`, and get the intercept and messages of version `protocol`. */
  simulateOldRelease(protocol, entrypoint) {
    const { container } = this.ctx;
    const start = container.start.bind(container);
    const intercept = container.interceptOutboundHttp.bind(container);
    const getTcpPort = container.getTcpPort.bind(container);
    container.start = (options) => start({ ...options, entrypoint });
    container.interceptOutboundHttp = (host, gateway) =>
      protocol === 1 && host === GATEWAY_HOST
        ? container.interceptOutboundHttps("*", gateway)
        : intercept(host, gateway);
    container.getTcpPort = (port) => ({
      async fetch(url, init) {
        const body = JSON.stringify(translateRequest(protocol, JSON.parse(init.body)));
        const response = await getTcpPort(protocol === 1 ? SUPERVISOR_PORT : port).fetch(url, {
          ...init,
          body,
        });
        return /\/(measure|pack)$/.test(url) ? translateResponse(response) : response;
      },
    });
  }

  /** Records that the running container has version `protocol`, and resets this instance, as a deploy does. */
  async simulateDeploy(protocol) {
    this.ctx.storage.sql.exec(
      "UPDATE state SET value = json_set(value, '$.phase.instance.protocol', ?)",
      protocol,
    );
    await this.ctx.storage.sync();
    this.reset();
  }
}

export class Faults extends support.Faults {
  callExecution(key, method, ...args) {
    return getExecutionStub(this.env, createSandboxName("dispatcher", key).id)[method](...args);
  }
}
