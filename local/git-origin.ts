import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { readHead } from "./network/http-head.ts";
import { LOOPBACK, listenOnLoopback } from "./network/sockets.ts";

const REPOSITORY_PATH =
  /^\/([\w.-]+(?:\/[\w.-]+?)+?)(?:\.git)?(\/(?:info\/.*|git-[a-z]+-pack|HEAD|objects\/.*))$/;
const GIT_ENV = {
  PATH: process.env.PATH,
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_AUTHOR_NAME: "Local origin",
  GIT_AUTHOR_EMAIL: "origin@example.invalid",
  GIT_COMMITTER_NAME: "Local origin",
  GIT_COMMITTER_EMAIL: "origin@example.invalid",
  // Fixed dates make commit ids reproducible. Sandboxes stored by an earlier run are pinned to those ids.
  GIT_AUTHOR_DATE: "2026-01-01T00:00:00Z",
  GIT_COMMITTER_DATE: "2026-01-01T00:00:00Z",
};

/** Path to content. A file that starts with `#!` is executable. */
export type FileTree = Record<string, string | Uint8Array>;

export interface GitOrigin {
  /** Use this as the origin of github.com, or of another git host. An owner may be a nested group. */
  url: string;
  requests: { method: string; url: string; headers: IncomingHttpHeaders }[];
  /**
   * Commits `files` to the default branch of `repo` (`owner/name`), creating the repository if needed. Returns the sha.
   */
  commit(repo: string, files: FileTree): Promise<string>;
  /** Makes `repo` respond 401 to requests without `token`, as a bearer token or a basic password. */
  requireToken(repo: string, token: string): void;
  /** Runs git in the repository, to tag, branch or see what was pushed. Returns trimmed stdout. */
  git(repo: string, ...args: string[]): Promise<string>;
  stop(): Promise<void>;
}

/**
 * Starts a git host on loopback, served by `git http-backend`. It accepts pushes. Each value of `repositories` is a
 * file tree, or the path of an existing repository, whose commits and refs are copied so that it is never modified.
 */
export async function startGitOrigin(
  repositories: Record<string, FileTree | string> = {},
): Promise<GitOrigin> {
  const root = await mkdtemp(join(tmpdir(), "substrate-git-"));
  const tokens = new Map<string, string>();
  const requests: GitOrigin["requests"] = [];
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    const { method = "", url = "", headers } = request;
    requests.push({ method, url, headers });
    const { pathname, search } = new URL(url, "http://origin");
    const [, repo = "", rest] = REPOSITORY_PATH.exec(pathname) ?? [];
    const token = tokens.get(repo.toLowerCase());
    if (!rest) return void response.writeHead(404).end();
    if (token && getRequestToken(request) !== token) {
      return void response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    }
    const cgi = {
      GIT_PROJECT_ROOT: root,
      PATH_INFO: `/${repo.toLowerCase()}/.git${rest}`,
      QUERY_STRING: search.slice(1),
    };
    runBackend(cgi, request, response).catch(() => response.destroy());
  });
  const url = `http://${LOOPBACK}:${await listenOnLoopback(server)}`;

  const getRepoDirectory = (repo: string): string => join(root, repo.toLowerCase());
  const git = async (repo: string, ...args: string[]): Promise<string> =>
    (await promisify(execFile)("git", args, { cwd: getRepoDirectory(repo), env: GIT_ENV })).stdout.trim();
  const initRepository = async (repo: string): Promise<void> => {
    await mkdir(getRepoDirectory(repo), { recursive: true });
    await git(repo, "init", "--initial-branch=main");
    await git(repo, "config", "receive.denyCurrentBranch", "updateInstead");
    await git(repo, "config", "uploadpack.allowAnySHA1InWant", "true");
    await git(repo, "config", "uploadpack.allowFilter", "true");
  };
  const copyRepository = async (repo: string, path: string): Promise<void> => {
    await mkdir(getRepoDirectory(repo), { recursive: true });
    await git(repo, "clone", "--mirror", "--no-hardlinks", "--", resolve(path), ".git");
    await git(repo, "config", "--remove-section", "remote.origin");
    await git(repo, "config", "core.bare", "false");
    await initRepository(repo);
    await git(repo, "reset", "--hard", "--quiet");
  };
  const commit = async (repo: string, files: FileTree): Promise<string> => {
    await initRepository(repo);
    for (const [name, content] of Object.entries(files)) {
      const path = join(getRepoDirectory(repo), name);
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, content, { mode: content.slice(0, 2) === "#!" ? 0o755 : 0o644 });
    }
    await git(repo, "add", "--force", ".");
    await git(repo, "commit", "--allow-empty", "--message=Add files");
    return git(repo, "rev-parse", "HEAD");
  };
  const stop = async (): Promise<void> => {
    server.close().closeAllConnections();
    await once(server, "close");
    await rm(root, { recursive: true, force: true, maxRetries: 3 });
  };
  const results = await Promise.allSettled(
    Object.entries(repositories).map(([repo, source]) =>
      typeof source === "string" ? copyRepository(repo, source) : commit(repo, source),
    ),
  );
  const failed = results.find((result) => result.status === "rejected");
  if (failed) {
    await stop();
    throw failed.reason;
  }

  return {
    url,
    requests,
    commit,
    git,
    requireToken: (repo, token) => void tokens.set(repo.toLowerCase(), token),
    stop,
  };
}

function getRequestToken({ headers }: IncomingMessage): string | undefined {
  const [scheme = "", value = ""] = (headers.authorization ?? "").split(" ");
  return scheme.toLowerCase() === "basic" ? Buffer.from(value, "base64").toString().split(":")[1] : value;
}

async function runBackend(
  cgi: Record<string, string>,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const backend = spawn("git", ["http-backend"], {
    stdio: ["pipe", "pipe", "ignore"],
    env: {
      ...GIT_ENV,
      ...cgi,
      GIT_HTTP_EXPORT_ALL: "1",
      REMOTE_USER: "client",
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers["content-type"],
      HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
      GIT_PROTOCOL: request.headers["git-protocol"]?.toString(),
    },
  });
  response.on("close", () => backend.stdout.destroy());
  request.pipe(backend.stdin).on("error", () => request.resume());
  // A CGI response has an HTTP head without the start line.
  backend.stdout.unshift("CGI\r\n");
  const { status = "200", ...headers } = Object.fromEntries((await readHead(backend.stdout)).headers);
  backend.stdout.pipe(response.writeHead(Number.parseInt(status, 10), headers));
}
