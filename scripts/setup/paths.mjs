import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const TOOLS_DIR = join(ROOT, ".tools");

/**
 * @param {string} program
 * @returns {boolean}
 */
export function isOnPath(program) {
  return (process.env.PATH ?? "").split(delimiter).some((directory) => existsSync(join(directory, program)));
}

/**
 * @param {string} directory
 * @returns {void}
 */
export function prependToPath(directory) {
  process.env.PATH = `${directory}${delimiter}${process.env.PATH}`;
}
