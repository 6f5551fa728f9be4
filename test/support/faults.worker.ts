import { WorkerEntrypoint } from "cloudflare:workers";
import { getExecutionStub, getPoolStub } from "../../src/actors/addresses.ts";
import { createSandboxName } from "../../src/actors/names.ts";
import { signTicket } from "../../src/actors/pool/ticket.ts";
import * as product from "../../src/index.ts";

// The production Worker, with switches for the faults that a real stack will not produce on request.

export * from "../../src/index.ts";
export { default } from "../../src/index.ts";

const faults = { r2: false, r2PutDelayMs: 0, failingBoots: 0, ticket: "" };
const counts = { boots: 0, fileReads: 0 };

function withFaultyStorage(env) {
  const STORAGE = new Proxy(env.STORAGE, {
    get:
      (bucket, method) =>
      (...args) => {
        if (faults.r2) throw new Error("R2 is down");
        if (method === "put" && faults.r2PutDelayMs > 0)
          return scheduler.wait(faults.r2PutDelayMs).then(() => bucket.put(...args));
        return bucket[method](...args);
      },
  });
  return { ...env, STORAGE };
}

export class DirectoryBackupGateway extends product.DirectoryBackupGateway {
  constructor(ctx, env) {
    super(ctx, withFaultyStorage(env));
  }
}

export class Execution extends product.Execution {
  constructor(ctx, env) {
    const start = ctx.container.start.bind(ctx.container);
    ctx.container.start = (options) => {
      counts.boots++;
      start(faults.failingBoots-- > 0 ? { ...options, entrypoint: ["false"] } : options);
    };
    const getTcpPort = ctx.container.getTcpPort.bind(ctx.container);
    ctx.container.getTcpPort = (port) => ({
      fetch(url, init) {
        if (/^http:..supervisor.(file|bundle)$/.test(url)) counts.fileReads++;
        return getTcpPort(port).fetch(url, init);
      },
    });
    super(ctx, withFaultyStorage(env));
  }

  reset() {
    this.ctx.abort("reset by a test");
  }

  /** Records artifacts in the directory `old`, without the minute that uploading them takes. */
  hasAutosave() {
    return this.ctx.storage.sql.exec("SELECT 1 FROM checkpoints WHERE is_autosave").toArray().length > 0;
  }

  isAutosaved() {
    const { value } = this.ctx.storage.sql.exec("SELECT value FROM state").one();
    return JSON.parse(value).workspace.autosaved !== undefined;
  }

  addArtifacts(count) {
    for (let n = 1; n <= count; n++)
      this.ctx.storage.sql.exec("INSERT INTO artifacts VALUES (?1, 0, '', ?1, 0, 0, 0)", `old/${n}`);
  }

  /** Makes the storage cleanup due now. */
  async forceCleanup() {
    this.ctx.storage.sql.exec("UPDATE state SET value = json_set(value, '$.cleanupAt', 0)");
    await this.ctx.storage.setAlarm(Date.now() + 50);
    await this.ctx.storage.sync();
    this.reset();
  }
}

export class PoolActor extends product.PoolActor {
  async claim(name, epoch, mode) {
    const claimed = await super.claim(name, epoch, mode);
    if (!faults.ticket) return claimed;
    const subject = { id: name.id, pool: this.ctx.id.name, epoch };
    const signVariant = (overrides, expiresAt = claimed.ticket.expiresAt, secret = this.env.TICKET_SECRET) =>
      signTicket(secret, { ...subject, ...overrides }, expiresAt);
    const tickets = {
      missing: undefined,
      expired: signVariant({}, Date.now() - 1),
      forged: signVariant({}, undefined, "another secret"),
      extended: { ...claimed.ticket, expiresAt: claimed.ticket.expiresAt + 1 },
      "another key's": signVariant({ id: createSandboxName(name.consumer, "another").id }),
      "an earlier boot's": signVariant({ epoch: epoch - 1 }),
    };
    return { ok: true, ticket: tickets[faults.ticket] };
  }

  reset() {
    this.ctx.abort("reset by a test");
  }
}

export class Faults extends WorkerEntrypoint {
  set(overrides) {
    Object.assign(faults, overrides);
  }

  getBootCount() {
    return counts.boots;
  }

  /** How many requests have read files from a container. */
  getFileReadCount() {
    return counts.fileReads;
  }

  async resetExecution(key) {
    await this.#getExecution(key)
      .reset()
      .catch(() => {});
  }

  async resetPool(pool) {
    await getPoolStub(this.env, pool)
      .reset()
      .catch(() => {});
  }

  async forceCleanup(key) {
    await this.#getExecution(key)
      .forceCleanup()
      .catch(() => {});
  }

  addArtifacts(key, count) {
    return this.#getExecution(key).addArtifacts(count);
  }

  async inspect(key) {
    return this.#getExecution(key).inspect();
  }

  async listObjects(key) {
    const prefix = `executions/${createSandboxName("dispatcher", key).id}/`;
    return (await this.env.STORAGE.list({ prefix })).objects.map((object) => object.key.slice(prefix.length));
  }

  hasAutosave(key) {
    return this.#getExecution(key).hasAutosave();
  }

  isAutosaved(key) {
    return this.#getExecution(key).isAutosaved();
  }

  async readObject(key, name) {
    const object = await this.env.STORAGE.get(
      `executions/${createSandboxName("dispatcher", key).id}/${name}`,
    );
    return new Uint8Array(await object.arrayBuffer());
  }

  #getExecution(key) {
    return getExecutionStub(this.env, createSandboxName("dispatcher", key).id);
  }
}
