import { useEffect, useRef, useState } from "preact/hooks";
import type { FeedEvent } from "../src/contract/feed.ts";
import { AdminError } from "../src/operator/client/admin-client.ts";
import { followFeed } from "../src/operator/client/follow-feed.ts";
import { admin } from "./admin.ts";

const RELOAD_EVENT = "substrate-acted";
const MAX_EVENTS = 1000;
const RENDER_INTERVAL_MS = 100;
const MIN_RELOAD_INTERVAL_MS = 700;
const MAX_RELOAD_INTERVAL_MS = 5000;

/** `events` is newest first. `revision` changes whenever what is on screen may be out of date. */
export type LiveFeed = {
  connection: "connecting" | "live" | "lost";
  events: readonly FeedEvent[];
  revision: number;
};

export function useLiveFeed(): LiveFeed {
  const [live, setLive] = useState<LiveFeed>({ connection: "connecting", events: [], revision: 0 });
  useEffect(() => {
    let next = live;
    let isRenderScheduled = false;
    const updateFeed = (change: Partial<LiveFeed>): void => {
      next = { ...next, ...change, revision: next.revision + 1 };
      if (isRenderScheduled) return;
      isRenderScheduled = true;
      setTimeout(() => {
        isRenderScheduled = false;
        setLive(next);
      }, RENDER_INTERVAL_MS);
    };
    return followFeed(
      admin,
      {},
      {
        onConnection: (open) => updateFeed({ connection: open ? "live" : "lost" }),
        onMessage(message): void {
          if (message.type === "resync") return;
          const earlier = message.type === "snapshot" ? [] : next.events;
          updateFeed({ events: [...message.events.toReversed(), ...earlier].slice(0, MAX_EVENTS) });
        },
      },
    );
  }, []);
  return live;
}

/** After a failure, `value` is the last result for the same `queryKey`. */
export type QueryState<T> = { value?: T; error?: Error };

/** Returns the placeholder for an empty list: `emptyText` only after a successful load. */
export function getPlaceholderText({ value, error }: QueryState<unknown>, emptyText: string): string {
  if (error) return "This could not be loaded.";
  return value === undefined ? "Loading…" : emptyText;
}

/** Calls `load` when `revision` changes and every few seconds, one request at a time. `queryKey` identifies the query. */
export function useQuery<T>(load: () => Promise<T>, queryKey: string, revision?: number): QueryState<T> {
  const [state, setState] = useState<QueryState<T> & { queryKey?: string }>({});
  const triggerReload = useRef((): void => {});
  useEffect(() => {
    let stopped = false;
    const pollQuery = async (): Promise<void> => {
      while (!stopped) {
        const stale = new Promise<void>((resolve) => {
          triggerReload.current = resolve;
          setTimeout(resolve, MAX_RELOAD_INTERVAL_MS);
        });
        const result = await load().then(
          (value) => ({ value, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (stopped) return;
        // The same URL serves the sign-in page once the session has ended.
        const { error } = result;
        if (error instanceof AdminError && (error.status === 401 || error.requiresSignIn))
          return location.reload();
        setState((previous) => ({ ...(previous.queryKey === queryKey && previous), ...result, queryKey }));
        await Promise.all([stale, new Promise((resolve) => setTimeout(resolve, MIN_RELOAD_INTERVAL_MS))]);
        await waitUntilVisible();
      }
    };
    void pollQuery();
    return () => {
      stopped = true;
    };
  }, [queryKey]);
  useEffect(() => triggerReload.current(), [revision]);
  useEffect(() => {
    const reload = (): void => triggerReload.current();
    addEventListener(RELOAD_EVENT, reload);
    return () => removeEventListener(RELOAD_EVENT, reload);
  }, []);
  return state.queryKey === queryKey ? state : {};
}

/** Reloads every query. Called after an action, because its event does not arrive while the Feed is down. */
export function reloadAll(): void {
  dispatchEvent(new Event(RELOAD_EVENT));
}

/** The time, updated each second. */
export function useNow(): number {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTick((tick) => tick + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}

async function waitUntilVisible(): Promise<void> {
  if (!document.hidden) return;
  await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
