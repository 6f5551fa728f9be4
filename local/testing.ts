// The harness that the package offers for users' own tests.
export { type FileTree, type GitOrigin, startGitOrigin } from "./git-origin.ts";
export { type Stack, type StackOptions, startStack } from "./stack.ts";
export type { ExtraWorker } from "./workers/extra.ts";
export type { SaveProgress } from "./workers/save-protocol.ts";
