import { type Context, createContext } from "preact";
import type { SessionReply } from "../src/contract/feed.ts";

/** The deployment's consumers and pools. Both are empty until they have loaded. */
export const DeploymentContext: Context<Pick<SessionReply, "consumers" | "pools">> = createContext<
  Pick<SessionReply, "consumers" | "pools">
>({ consumers: [], pools: [] });
