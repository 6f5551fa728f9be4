/** Prints everything that a checkpoint must restore: names, file types, modes, times, links and contents. */
export const LIST_TREE_COMMAND = `cd /; export LC_ALL=C
  tar --create --format=posix --sort=name --warning=none workspace root home | tar --list --verbose --full-time
  find workspace root home -type f -print0 | sort -z | xargs -0 sha256sum | cat -v`;

/** Makes the workspace large enough for small changes to be saved as a layer. */
export const WRITE_PADDING_COMMAND = "head -c 4M /dev/zero > /workspace/padding";
