import type { DirectoryBackupGatewayBinding } from "@cloudflare/sandbox";

/** The Worker's bindings. Settings and secrets share the object, and are read through schemas. */
export interface Env {
  EXECUTIONS: DurableObjectNamespace;
  POOLS: DurableObjectNamespace;
  CONSUMERS: DurableObjectNamespace;
  FEED: DurableObjectNamespace;
  STORAGE: R2Bucket;
  VERSION: WorkerVersionMetadata;
}

/** The entrypoints of `worker.ts` that the Worker itself calls. */
export interface OwnEntrypoints {
  EgressGateway(options: { props: { id: string } }): Fetcher;
  ContainerProxy(options: { props: object }): Fetcher;
  DirectoryBackupGateway: DirectoryBackupGatewayBinding;
}

export function getOwnEntrypoints(ctx: { exports: object }): OwnEntrypoints {
  return ctx.exports as OwnEntrypoints;
}
