import { readFileSync } from "node:fs";

export type Mount = { id: string; path: string; readOnly: boolean };

/** Returns the mounts that process `pid` sees, in creation order. */
export function readMounts(pid: number | "self"): Mount[] {
  const lines = readFileSync(`/proc/${pid}/mountinfo`, "utf8").trimEnd().split("\n");
  return lines.map((line) => {
    const [id = "", , , , path = "", options = ""] = line.split(" ");
    return {
      id,
      path: path.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8))),
      readOnly: options.startsWith("ro"),
    };
  });
}
