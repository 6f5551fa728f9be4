import { createRequire } from "node:module";
import { dirname, join } from "node:path";

export const PACKAGE_NAME = "substrate-sandboxes";

// Resolved by package name, because the compiled module is in a deeper directory.
const ROOT = dirname(createRequire(import.meta.url).resolve(`${PACKAGE_NAME}/package.json`));

/** Returns the absolute path of a file in this package. */
export function resolvePackagePath(...segments: string[]): string {
  return join(ROOT, ...segments);
}
