import { statSync } from "node:fs";
import { type BuildOptions, type BuildResult, build } from "esbuild";

type InMemoryOptions = BuildOptions & { write: false; metafile: true };
type InMemoryResult = BuildResult<InMemoryOptions>;

/** A Worker's bundle is about 4 MB. */
const MAX_ENTRIES = 32;
/** The coarsest timestamp resolution among common file systems. */
const TIMESTAMP_RESOLUTION_MS = 2000;

const cache = new Map<string, { result: InMemoryResult; fingerprint: string }>();

/**
 * Runs esbuild, or returns this process's earlier result for the same `options` if no input file has changed.
 * The cache key is the JSON of `options`, so they must not include plugins.
 */
export async function buildCached(options: InMemoryOptions): Promise<InMemoryResult> {
  const resolved: InMemoryOptions = { ...options, absWorkingDir: process.cwd() };
  const key = JSON.stringify(resolved);
  const cached = cache.get(key);
  if (cached && cached.fingerprint === statInputs(cached.result).fingerprint) return cached.result;

  const startedAt = Date.now();
  const result = await build(resolved);
  const { fingerprint, changedAt } = statInputs(result);
  // A file with a later timestamp may have been written after esbuild read it.
  if (changedAt < startedAt - TIMESTAMP_RESOLUTION_MS) cache.set(key, { result, fingerprint });
  for (const oldest of [...cache.keys()].slice(0, -MAX_ENTRIES)) cache.delete(oldest);
  return result;
}

/** Inputs that are not files, such as `<stdin>`, have no stats. */
function statInputs({ metafile }: InMemoryResult): { fingerprint: string; changedAt: number } {
  const stats = Object.keys(metafile.inputs).map((path) => statSync(path, { throwIfNoEntry: false }));
  return {
    fingerprint: stats.map((each) => `${each?.ino}:${each?.ctimeMs}`).join(),
    changedAt: Math.max(...stats.map((each) => each?.ctimeMs ?? 0)),
  };
}
