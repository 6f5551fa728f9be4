import type { Connection } from "partyserver";
import { matchesFilter } from "../../contract/event-filter.ts";
import type { FeedFilter, FeedMessage, ResyncReason } from "../../contract/feed.ts";
import type { Chunk } from "./journal.ts";
import { FEED_LIMITS } from "./limits.ts";

const CLOSE_RESYNC = 4000;
const CLOSE_SESSION_ENDED = 4001;

/** `expiresAt` is the expiry time of the credential that opened the socket. `session` is the id of a session cookie. */
export type Subscription = { filter: FeedFilter; after?: number; expiresAt?: number; session?: string };

/** A subscriber has no `state`, and receives no events, until its snapshot or replay has been sent. */
export type Subscriber = Pick<Connection<Subscription>, "state" | "send" | "close" | "readyState">;

/** Writes to sockets. The platform buffers without limit, so subscribers must acknowledge what they receive. */
export class Subscribers {
  readonly #unacknowledgedChars = new WeakMap<Subscriber, number>();

  send(subscriber: Subscriber, message: FeedMessage): void {
    this.#write(subscriber, JSON.stringify(message));
  }

  deliver(subscribers: Iterable<Subscriber>, chunks: readonly Chunk[]): void {
    const framesByFilter = new Map<string, string[]>();
    for (const subscriber of subscribers) {
      if (!subscriber.state) continue;
      const { filter, expiresAt = Number.POSITIVE_INFINITY } = subscriber.state;
      if (expiresAt <= Date.now()) {
        this.endSession(subscriber);
        continue;
      }
      const filterKey = JSON.stringify(filter);
      const frames = framesByFilter.get(filterKey) ?? chunks.flatMap((chunk) => createFrames(chunk, filter));
      framesByFilter.set(filterKey, frames);
      for (const frame of frames) this.#writeCounted(subscriber, frame);
    }
  }

  acknowledge(subscriber: Subscriber): void {
    const pending = this.#unacknowledgedChars.get(subscriber) ?? 0;
    if (pending < FEED_LIMITS.probeIntervalChars) return;
    this.#unacknowledgedChars.set(subscriber, pending - FEED_LIMITS.probeIntervalChars);
  }

  endSession(subscriber: Subscriber): void {
    subscriber.close(CLOSE_SESSION_ENDED, "session ended");
  }

  resync(subscriber: Subscriber, reason: ResyncReason): void {
    if (subscriber.readyState !== WebSocket.OPEN) return;
    this.send(subscriber, { type: "resync", reason });
    subscriber.close(CLOSE_RESYNC, reason);
  }

  #writeCounted(subscriber: Subscriber, frame: string): void {
    const { probeIntervalChars, unacknowledgedChars } = FEED_LIMITS;
    const charsBefore = this.#unacknowledgedChars.get(subscriber) ?? 0;
    const charsAfter = charsBefore + frame.length;
    if (charsAfter > unacknowledgedChars) {
      this.resync(subscriber, "too-slow");
      return;
    }
    this.#unacknowledgedChars.set(subscriber, charsAfter);
    this.#write(subscriber, frame);
    if (Math.floor(charsAfter / probeIntervalChars) > Math.floor(charsBefore / probeIntervalChars)) {
      this.send(subscriber, { type: "probe" });
    }
  }

  #write(subscriber: Subscriber, frame: string): void {
    if (subscriber.readyState === WebSocket.OPEN) subscriber.send(frame);
  }
}

/** One frame, or none if no event matches. */
function createFrames(chunk: Chunk, filter: FeedFilter): string[] {
  const events = chunk.events.filter((event) => matchesFilter(filter, event));
  if (events.length === 0) return [];
  const json = events.length === chunk.events.length ? chunk.json : JSON.stringify(events);
  return [`{"type":"events","seq":${chunk.lastSeq},"events":${json}}`];
}
