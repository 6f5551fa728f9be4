import { WORKSPACE_DIR } from "../paths.ts";
import { runInternalJob } from "./internal-job.ts";
import { type Path, splitPath } from "./tree-path.ts";

const MAX_REPOSITORIES = 100;
const REFRESH_SCRIPT = `while IFS= read -r -d '' repository; do
  git -C "$repository" -c core.fsmonitor=false -c core.hooksPath=/dev/null update-index -q --unmerged --refresh </dev/null
done`;

/**
 * Restored files have new inodes and ctimes, so git's plumbing would report them all as modified, and a checkout would
 * rewrite them.
 */
export async function refreshGitIndexes(gitDirectories: Path[]): Promise<void> {
  const repositories = gitDirectories
    .filter((path) => `/${path}`.startsWith(`${WORKSPACE_DIR}/`))
    .map((path) => `/${splitPath(path)[0]}\0`)
    .sort((a, b) => a.length - b.length)
    .slice(0, MAX_REPOSITORIES);
  if (repositories.length > 0) await runInternalJob(REFRESH_SCRIPT, repositories.join(""));
}
