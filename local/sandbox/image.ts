export type Mount = { source: string; target: string };
export type Link = { path: string; destination: string };
/** A host user. */
export type Identity = { uid: number; gid: number };

/** The file system and entry command of a sandbox. */
export interface Image {
  /** An unpacked file system, used as an overlay's lower directory. Without it, the root starts nearly empty. */
  base?: string;
  /** These are read-only. */
  mounts: Mount[];
  links: Link[];
  searchPath: string;
  /** `NAME=value` entries for the entry command. */
  env: string[];
  entryCommand: string[];
  /** The host user to which the sandbox's root maps, if that is not the stack's user. */
  owner: Identity | undefined;
}

/** An unpacked image has files that belong to non-root users, which only a stack running as root can map. */
export function isMultiUser(image: Image): image is Image & { owner: Identity } {
  return image.base !== undefined && image.owner !== undefined;
}
