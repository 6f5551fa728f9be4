import { spawn } from "node:child_process";
import { once } from "node:events";
import { openSync, writeFileSync } from "node:fs";
import type { Identity } from "./image.ts";
import { requireSystemProgram } from "./programs.ts";

const ID_COUNT = 65_536;

/**
 * Opens a new user namespace that maps `ID_COUNT` ids starting at `owner`, so that packages can own files. Needs root.
 */
export async function openUserNamespace(owner: Identity): Promise<number> {
  const holder = spawn(requireSystemProgram("unshare"), ["--user", "/bin/cat"], { ...owner, env: {} });
  try {
    holder.stdin.write("\n");
    await Promise.race([once(holder.stdout, "data"), once(holder, "exit")]);
    writeFileSync(`/proc/${holder.pid}/uid_map`, `0 ${owner.uid} ${ID_COUNT}`);
    writeFileSync(`/proc/${holder.pid}/gid_map`, `0 ${owner.gid} ${ID_COUNT}`);
    return openSync(`/proc/${holder.pid}/ns/user`, "r");
  } finally {
    holder.stdin.destroy();
  }
}
