// The local implementation of `/usr/local/bin/sandbox-shim`, which `DirectoryBackup` runs once per call.
import { runDirectoryBackup } from "./directory-backup.ts";

const [command = "", ...args] = process.argv.slice(2);

if (command === "directory-backup") void runDirectoryBackup(args);
else {
  console.error(`sandbox-shim: the local shim does not support the command "${command}"`);
  process.exitCode = 1;
}
