import { existsSync } from "node:fs";
import { join } from "node:path";
import { resolvePackagePath } from "../paths.ts";

/** Where set-up puts bubblewrap, tini and zstd when it cannot install them for the whole system. */
export const PROJECT_PROGRAMS = resolvePackagePath(".tools/sandbox-programs");
export const SYSTEM_PATH = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

export function findProgram(name: string, directories: string[]): string | undefined {
  return directories.map((directory) => join(directory, name)).find((path) => existsSync(path));
}

/** Finds a program among the directories that sandboxes can see too. */
export function requireSystemProgram(name: string): string {
  const path = findProgram(name, [...SYSTEM_PATH, join(PROJECT_PROGRAMS, "bin")]);
  if (path) return path;
  throw new Error(
    `The local stack needs "${name}". Install the packages bubblewrap, tini, zstd and util-linux.`,
  );
}
