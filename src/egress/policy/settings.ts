import type { Deployment, EgressPolicy } from "./egress-policy.ts";
import type { ModelSettings } from "./models/settings.ts";

export type EgressSettings = Deployment &
  ModelSettings & {
    /** The catalog and the consumer's own declarations. Without a consumer, the catalog alone. */
    getPolicy(consumer: string | undefined): EgressPolicy;
    /** While there are any, no rule allows anything. */
    problems: readonly string[];
  };
