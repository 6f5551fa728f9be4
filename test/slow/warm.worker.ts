export { WarmFacade } from "../../bench/workers/warm.worker.ts";
export * from "../support/faults.worker.ts";
export { default } from "../support/faults.worker.ts";
