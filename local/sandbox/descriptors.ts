import { openSync, readdirSync, readFileSync } from "node:fs";

const CLOSE_ON_EXEC = 0o2000000;

/** Descriptors that this process inherited from its shell, and that Node would pass on to children. */
const inherited = new Set(readdirSync("/proc/self/fd").map(Number).filter(survivesExec));
const devNullFd = openSync("/dev/null", "r");

/** A `stdio` option of pipes, with every other descriptor that the child would inherit replaced by /dev/null. */
export function createPipeStdio(count: number): ("pipe" | "ignore" | number)[] {
  return Array.from({ length: Math.max(count - 1, ...inherited) + 1 }, (_, fd) => {
    if (fd < count) return "pipe";
    return inherited.has(fd) ? devNullFd : "ignore";
  });
}

function survivesExec(fd: number): boolean {
  try {
    const flags = /^flags:\s+(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"))?.[1] ?? "0";
    return (Number.parseInt(flags, 8) & CLOSE_ON_EXEC) === 0;
  } catch {
    // Closed since the listing, as the listing's own descriptor is.
    return false;
  }
}
