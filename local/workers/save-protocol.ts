// The request by which the stack has its Worker save every sandbox.

/** A POST with the stack's own token. The response has one `SaveProgress` on each line. */
export const SAVE_SANDBOXES_PATH = "/local-stack/save-sandboxes";

/** Each sandbox is reported as `saving`, and then once more. `failed` means that some or all of its changes are lost. */
export type SaveProgress = { consumer: string; key: string } & (
  | { status: "saving" | "saved" }
  | { status: "failed"; reason: string }
);
