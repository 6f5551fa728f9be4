/** A path relative to a tree's root, as latin1 (one character for each byte), because a name need not be UTF-8. */
export type Path = string;

export function encodePath(path: Path): Buffer {
  return Buffer.from(path || ".", "latin1");
}

/** Returns the argument with which `node:fs` reaches `path` in the tree at `root`. */
export function resolvePath(root: string, path: Path): Buffer {
  return Buffer.from(`${root}/${path}`, "latin1");
}

/** Converts an absolute path in the job namespace. */
export function toTreePath(absolutePath: string): Path {
  return Buffer.from(absolutePath.slice(1)).toString("latin1");
}

export function toAbsolutePath(path: Path): string {
  return `/${Buffer.from(path, "latin1")}`;
}

export function joinPath(directory: Path, name: string): Path {
  return directory ? `${directory}/${name}` : name;
}

export function splitPath(path: Path): [directory: Path, name: string] {
  const slash = path.lastIndexOf("/");
  return [path.slice(0, Math.max(slash, 0)), path.slice(slash + 1)];
}

/** Whether `path` is `directory` or below it. */
export function isWithin(path: Path, directory: Path): boolean {
  return path.startsWith(directory) && (path.length === directory.length || path[directory.length] === "/");
}

export function addWithAncestors(paths: Set<Path>, added: Path): void {
  for (let path = added; path && !paths.has(path); [path] = splitPath(path)) paths.add(path);
}
