import { readdirSync, readFileSync } from "node:fs";

const PAGE_BYTES = 4096;

/** `id` includes the start time, so that a reused pid is not mistaken for the old process. */
function readProcess(pid) {
  try {
    const [, name, rest] = /\((.*)\) (.*)/s.exec(readFileSync(`/proc/${pid}/stat`, "utf8"));
    const fields = rest.split(" ");
    if (fields[0] === "Z") return [];
    const mib = (Number(fields[21]) * PAGE_BYTES) / 2 ** 20;
    return { id: `${pid}@${fields[19]}`, pid: Number(pid), parent: Number(fields[1]), name, mib };
  } catch {
    return [];
  }
}

export function listProcesses() {
  return readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .flatMap(readProcess);
}

/** Empty for a process that has ended. */
function readProcFile(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    return "";
  }
}

export const readCommandLine = (pid) => readProcFile(pid, "cmdline");

export const listChildPids = (pid) => readProcFile(pid, `task/${pid}/children`).match(/\d+/g) ?? [];

/** Whether a process runs a file in `directory`, or is in a sandbox whose root is there. */
export function usesDirectory({ pid }, directory) {
  return ["cmdline", "mountinfo"].some((file) => readProcFile(pid, file).includes(directory));
}

/** A process and everything below it. */
export function listProcessTree(root) {
  const all = listProcesses();
  const tree = all.filter(({ pid }) => pid === root);
  for (const { pid } of tree) tree.push(...all.filter(({ parent }) => parent === pid));
  return tree;
}
