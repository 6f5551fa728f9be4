import type { ActionsReply, EventsReply, FeedFilter, HistoryReply } from "../../contract/feed.ts";
import type { SubstrateEvent } from "../../contract/index.ts";
import type { Totals } from "./totals.ts";

export type OperatorEvent = Extract<SubstrateEvent, { type: "operator" }>;

export type Batch = {
  id: string;
  /** The id of the `Publisher` instance. */
  sender: string;
  /** A JSON array, which crosses RPC several times faster than objects do. */
  events: string;
  /** The Feed may have stored this batch already. */
  retried: boolean;
};

/** Up to `limit` rows, from the newest or from those below `before`. */
export type PageRequest = { limit: number; before?: number };

/** The RPC methods of `Feed`, which other actors and the operator routes call. */
export interface FeedApi {
  /** Returns the delay in milliseconds that the sender must wait before its next batch. */
  ingest(batch: Batch): Promise<number>;
  recordAction(event: OperatorEvent): void;
  actions(page: PageRequest): ActionsReply;
  events(filter: FeedFilter, page: PageRequest): EventsReply;
  listKeyEvents(consumer: string, key: string): SubstrateEvent[];
  history(windowMs: number): HistoryReply;
  statistics(): Totals & { sockets: number };
  closeSockets(session: string): void;
}
