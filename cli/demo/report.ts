import type { SubstrateRepoRef } from "../../src/contract/recipe.ts";

export type DemoRequest = {
  repo: SubstrateRepoRef;
  /** The sample's install and tests must pass. Another repository's only have to run. */
  isSample: boolean;
  /** A later commit, where there is one. */
  secondRef?: string;
};

/** The consumer Worker's response is NDJSON, with one report for each finished step. */
export type StepReport = { title: string; passed: boolean; durationMs: number; lines: string[] };

export const END_MARKER = "end";
