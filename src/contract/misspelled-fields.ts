import * as v from "valibot";

/** Names that other sandbox services, CI systems and git use for our fields. */
const FIELD_ALIASES: Record<string, readonly string[]> = {
  timeoutMs: ["timeout", "timeoutseconds", "timeoutsec", "timeouts", "timeoutminutes", "timeoutmillis"],
  ttlMs: ["ttl", "ttlseconds"],
  command: ["cmd"],
  cwd: ["workdir", "workingdir", "workingdirectory"],
  env: ["envs", "envvars", "environment"],
  secretEnv: ["secrets", "secretenvs"],
  pty: ["tty"],
  cols: ["columns"],
  approval: ["attestation"],
  repo: ["repository"],
  ref: ["branch", "tag", "sha", "commit", "rev", "revision"],
  depth: ["fetchdepth", "clonedepth", "gitdepth", "shallow"],
  sparse: ["sparsecheckout", "sparsepaths"],
  template: ["templatename"],
  sequence: ["seq", "sequencenumber", "buildnumber", "runnumber"],
  profiles: ["profile"],
  targets: ["target"],
  effects: ["effect"],
  host: ["hostname", "githost"],
  credential: ["credentials"],
  service: ["binding"],
};

const normalizeName = (name: string): string => name.replace(/[\s_-]/g, "").toLowerCase();

/**
 * Refuses a field that is a misspelling or an alias of one of `paths`, which would otherwise be dropped. `unknownFieldMessage`
 * is the error for any other unknown field. Without it, those are dropped.
 */
export function rejectMisspelledFields(
  paths: readonly string[],
  unknownFieldMessage?: string,
): v.RawCheckAction<unknown> {
  const pathsByAlias = new Map<string, string>();
  for (const path of paths.toReversed()) {
    const name = path.split(".").at(-1) as string;
    for (const alias of [normalizeName(name), ...(FIELD_ALIASES[name] ?? [])]) pathsByAlias.set(alias, path);
  }
  return v.rawCheck(({ dataset: { value: input }, addIssue }) => {
    if (typeof input !== "object" || input === null || Array.isArray(input) || ArrayBuffer.isView(input))
      return;
    for (const [key, value] of Object.entries(input)) {
      if (value === undefined || paths.includes(key)) continue;
      const path = pathsByAlias.get(normalizeName(key));
      const message = path ? `is not a field; use ${path}` : unknownFieldMessage;
      if (message)
        addIssue({ message, input: value, path: [{ type: "unknown", origin: "key", input, key, value }] });
    }
  });
}
