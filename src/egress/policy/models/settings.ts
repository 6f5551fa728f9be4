import type { Price } from "./prices.ts";

export const BUDGET_PERIODS = ["day", "month"] as const;

export type BudgetPeriod = (typeof BUDGET_PERIODS)[number];

/** A consumer's own caps, which replace the settings' defaults. */
export type BudgetCaps = { executionUsd?: number; consumerUsd?: number };

export type ModelSettings = {
  budget: Required<BudgetCaps> & { period: BudgetPeriod };
  /** The deployer's overrides, by the model's name in lower case. */
  prices: ReadonlyMap<string, Price>;
};
