import type { TerminalSize } from "./commands.ts";

// The text frames of a WebSocket that is attached to a job. Its binary frames are the job's input and output.

/** `end` closes the job's stdin. */
export type ClientFrame = ({ type: "resize" } & TerminalSize) | { type: "end" };

/** `skipped` bytes exceeded the socket's rate limit, and are only in the log. `code` is null if unknown. */
export type ServerFrame =
  | { type: "ready" }
  | { type: "skipped"; bytes: number }
  | { type: "exit"; code: number | null }
  | { type: "error"; message: string };
