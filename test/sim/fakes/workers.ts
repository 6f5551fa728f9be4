// Fake of `cloudflare:workers`.

export class DurableObject {
  constructor(ctx, env) {
    this.ctx = ctx;
    this.env = env;
  }
}

export { DurableObject as WorkerEntrypoint };

const UNRECORDED_SPAN = { setAttribute() {}, setStatus() {} };

export const tracing = { enterSpan: (_name, work) => work(UNRECORDED_SPAN) };
