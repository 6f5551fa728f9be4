import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { constants } from "node:os";
import { text } from "node:stream/consumers";
import { createFileError, createProgramError } from "./frames.ts";
import { BackupError } from "./gateway.ts";

const PATH_MAX = 4096;
const PATH_TOO_LONG = "File name too long";

export interface Archiver {
  process: ChildProcessWithoutNullStreams;
  /** Resolves to the failure, if there was one. */
  failure: Promise<Error | undefined>;
}

/** Converts a token of a gitignore pattern to a POSIX extended regular expression. */
function convertToken(token: string): string {
  if (token === "*") return "[^/]*";
  if (token === "?") return "[^/]";
  return token.slice(-1).replace(/[$()*+.?[\\^{|]/, "\\$&");
}

/** Builds a `find` expression for the paths that the gitignore `patterns` exclude. The last matching pattern wins. */
function buildExcludeExpression(patterns: string[]): string[] {
  let test = ["-false"];
  for (const pattern of patterns) {
    const [, negated, glob] =
      /^(!?)(\/(?:\\[ -~\x7f]|\*(?!\*)|[\w./?\x80-\uffff-])+)(?<!\/)$/.exec(pattern) ?? [];
    if (!glob)
      throw new BackupError(
        "protocol",
        `unsupported exclude pattern "${pattern}": the local shim supports paths from "/", with *, ?, escapes and negation`,
      );
    // `-path` is much faster, but its wildcards also match a slash.
    const match = /[*?]/.test(glob)
      ? ["-regex", `\\.${glob.replace(/\\.|[*?.]/g, convertToken)}`]
      : ["-path", `.${glob}`];
    test = negated ? [...test, "!", ...match] : ["(", ...test, "-o", ...match, ")"];
  }
  return test;
}

/** Cloudflare's shim stats each entry by its absolute path, before it applies the exclude patterns. */
function buildPathLengthCheck(directory: string): string[] {
  const minBytes = PATH_MAX - Buffer.byteLength(directory) + ".".length;
  return ["-path", `${"?".repeat(minBytes)}*`, "-fprintf", "/dev/stderr", PATH_TOO_LONG, "-quit"];
}

/** Packs to stdout. The POSIX format keeps times to the nanosecond. */
export function pack(directory: string, exclude: string[]): Archiver {
  const format = ["--format=posix", "--pax-option=delete=atime,delete=ctime", "--numeric-owner"];
  // Cloudflare's shim keeps a mount point but not its files, and drops special files and setuid bits.
  const options = ["-xdev", "-regextype", "posix-extended"];
  const prune = [...buildExcludeExpression(exclude), "-prune"];
  const expression = [...buildPathLengthCheck(directory), "-o", ...prune, "-o", "-type", "f,d,l", "-print0"];
  const find = spawn("find", [".", ...options, ...expression], {
    cwd: directory,
    env: { ...process.env, LC_ALL: "C" },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const fileListArgs = ["--no-recursion", "--null", "--files-from=-"];
  const tar = runTar(["--create", "--directory", directory, ...format, "--mode=ug-s", ...fileListArgs]);
  find.stdout.pipe(tar.process.stdin).on("error", () => find.kill());
  const failure = Promise.all([tar.failure, text(find.stderr)]).then(([tarFailure, findErrors]) =>
    findErrors.includes(PATH_TOO_LONG)
      ? createFileError(constants.errno.ENAMETOOLONG, `${PATH_TOO_LONG}: an entry of ${directory}`)
      : tarFailure,
  );
  return { process: tar.process, failure };
}

/** Unpacks from stdin. Files keep their owners, unless root is the sandbox's only user. */
export function unpack(directory: string): Archiver {
  const owners = / 1\n$/.test(readFileSync("/proc/self/uid_map", "utf8"))
    ? "--no-same-owner"
    : "--numeric-owner";
  return runTar(["--extract", "--directory", directory, "--same-permissions", owners]);
}

function runTar(args: string[]): Archiver {
  const child = spawn("tar", ["--file=-", "--use-compress-program=zstd", "--blocking-factor=128", ...args]);
  process.on("exit", () => child.kill());
  const failure = Promise.all([once(child, "close"), text(child.stderr)]).then(([[code], detail]) => {
    // Exit code 1 means only that a file changed while it was read.
    return code === 0 || code === 1 ? undefined : createProgramError(detail);
  });
  return { process: child, failure };
}
