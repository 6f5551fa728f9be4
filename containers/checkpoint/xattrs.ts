import { JOB_ROOT_DIR } from "../paths.ts";
import type { Entry } from "./entry.ts";
import { withWorkingDirectory } from "./file-system.ts";
import { encodePath, type Path } from "./tree-path.ts";

/** The extended attributes that jobs can set. The kernel's own, such as SELinux labels, belong to one file system. */
const SAVED_PREFIXES = ["user.", "security.capability", "system.posix_acl_"];
const OVERLAY_PREFIX = "user.overlay.";
/** The kernel's limit on the names of one file's attributes. */
const MAX_LIST_BYTES = 64 * 1024;

export const TAR_XATTR_ARGS: readonly string[] = [
  "--xattrs",
  ...SAVED_PREFIXES.map((prefix) => `--xattrs-include=${prefix}*`),
  `--xattrs-exclude=${OVERLAY_PREFIX}*`,
];

type XattrCalls = { listNames(path: Path): string[]; remove(path: Path, name: string): void };

function toCString(text: string): Buffer {
  return encodePath(`${text}\0`);
}

/** `node:fs` has no calls for extended attributes. `work` gets those of the C library, for paths relative to `root`. */
function withXattrCalls<T>(root: string, work: (calls: XattrCalls) => T): T {
  using library = process.getBuiltinModule("node:ffi").dlopen(null, {
    llistxattr: { arguments: ["pointer", "pointer", "u64"], return: "i64" },
    lremovexattr: { arguments: ["pointer", "pointer"], return: "i32" },
  });
  const { llistxattr, lremovexattr } = library.functions;
  const list = Buffer.alloc(MAX_LIST_BYTES);
  const calls: XattrCalls = {
    listNames(path: Path): string[] {
      const length = Number(llistxattr(toCString(path), list, BigInt(list.length)));
      if (length <= 0) return [];
      return list
        .toString("latin1", 0, length)
        .split("\0")
        .filter(
          (name) =>
            SAVED_PREFIXES.some((prefix) => name.startsWith(prefix)) && !name.startsWith(OVERLAY_PREFIX),
        );
    },
    remove: (path, name) => void lremovexattr(toCString(path), toCString(name)),
  };
  return withWorkingDirectory(root, () => work(calls));
}

export function filterEntriesWithXattrs(entries: Entry[]): Entry[] {
  return withXattrCalls(JOB_ROOT_DIR, ({ listNames }) =>
    entries.filter(({ path }) => listNames(path).length > 0),
  );
}

export function removeXattrs(root: string, paths: Path[]): void {
  withXattrCalls(root, ({ listNames, remove }) => {
    for (const path of paths) for (const name of listNames(path)) remove(path, name);
  });
}
