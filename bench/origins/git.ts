import { randomBytes } from "node:crypto";
import { type FileTree, startGitOrigin } from "../../local/git-origin.ts";
import { createArray } from "../measure.ts";
import { REPO } from "../workloads.ts";

const FILES_PER_DIRECTORY = 100;
const FILE_BYTES = 2048;

export type Origin = AsyncDisposable & { origins: Record<string, string> };

/** Starts a fake github.com with one repository. It is packed, as a host's would be. */
export async function startGit(files = 1): Promise<Origin & { commit(files: FileTree): Promise<string> }> {
  const tree = createArray(files, (n) => [
    `src/${Math.floor(n / FILES_PER_DIRECTORY)}/${n}.txt`,
    randomBytes(FILE_BYTES / 2).toString("hex"),
  ]);
  const git = await startGitOrigin({ [REPO]: Object.fromEntries(tree) });
  await git.git(REPO, "repack", "-a", "-d", "--window=0");
  return {
    origins: { "github.com": git.url },
    commit: (changed) => git.commit(REPO, changed),
    [Symbol.asyncDispose]: git.stop,
  };
}
