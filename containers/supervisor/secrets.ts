// A job can read the environment of every other job, as `ps e` does, so its output is masked for their secrets too.
import { createJobMasker, type SecretMasker } from "../../src/runtime/secret-masker.ts";
import type { CallRequest } from "../protocol.ts";

/** A shorter value would match unrelated output, so other jobs mask it only after its variable's name. */
const MIN_SHARED_VALUE_CHARS = 8;
/** Above this count, a job drops the secrets of the jobs that ended first. */
const MAX_RETAINED_SECRETS = 256;

const runningJobs = new Set<JobSecrets>();
/** The running jobs that have secrets of their own. */
const secretOwners = new Set<JobSecrets>();

/** The secrets to mask in one job's output: its own, and those of each job that has run at the same time. */
export class JobSecrets {
  /** Increases when `createMasker` would return a different masker. It is 0 while there is nothing to mask. */
  version = 0;
  readonly #values: readonly string[];
  /** The job's own secret variables, as `NAME=value`. */
  readonly #assignments: readonly string[];
  readonly #otherAssignments = new Set<string>();

  /** Dispose of it when no process of the job remains. */
  constructor(values: readonly string[], { name, env }: CallRequest<"start">) {
    this.#values = values;
    this.#assignments = Object.entries(values.length > 0 ? env : {})
      .filter(([, value]) => values.includes(value))
      .map((pair) => pair.join("="));
    if (values.length > 0) {
      this.version++;
      secretOwners.add(this);
      for (const job of runningJobs) job.#add(this.#assignments);
    }
    // A job with no name is not a consumer's. Its output is parsed, as a checkout's branch name is.
    if (name === undefined) return;
    for (const owner of secretOwners) if (owner !== this) this.#add(owner.#assignments);
    runningJobs.add(this);
  }

  createMasker(): SecretMasker {
    const values = [...this.#values];
    const assignments: string[] = [];
    for (const assignment of this.#otherAssignments) {
      const value = assignment.slice(assignment.indexOf("=") + 1);
      if (value.length >= MIN_SHARED_VALUE_CHARS) values.push(value);
      else if (!this.#values.includes(value)) assignments.push(assignment);
    }
    return createJobMasker(values, assignments);
  }

  [Symbol.dispose](): void {
    runningJobs.delete(this);
    secretOwners.delete(this);
  }

  #add(assignments: readonly string[]): void {
    const others = this.#otherAssignments;
    if (assignments.every((assignment) => others.has(assignment))) return;
    this.version++;
    for (const assignment of assignments) others.add(assignment);
    if (others.size <= MAX_RETAINED_SECRETS) return;
    const inUse = new Set(secretOwners.values().flatMap((owner) => owner.#assignments));
    for (const assignment of others.difference(inUse))
      if (others.size > MAX_RETAINED_SECRETS) others.delete(assignment);
  }
}

/** Masks one output stream, for secrets that can change while it is open. */
export class StreamMasker {
  readonly #secrets: JobSecrets;
  #version = 0;
  #masker: SecretMasker | undefined;

  constructor(secrets: JobSecrets) {
    this.#secrets = secrets;
  }

  push(chunk: Buffer): Buffer {
    if (this.#version !== this.#secrets.version) {
      const masker = this.#secrets.createMasker();
      if (this.#masker) masker.continueFrom(this.#masker);
      this.#masker = masker;
      this.#version = this.#secrets.version;
    }
    return this.#masker?.push(chunk) ?? chunk;
  }

  /** Returns the bytes that were buffered as a possible prefix of a secret. */
  flush(): Buffer | undefined {
    return this.#masker?.end();
  }
}
