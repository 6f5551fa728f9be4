import { quoteShellWords } from "../../contract/shell.ts";
import { type ApiContext, createHttpError } from "../http/context.ts";
import { getUpload } from "../http/upload.ts";
import { getAgent, runScript } from "./agent.ts";

/** What follows `/v1/sandbox/ID/file` is an absolute path. */
function parseFilePath(c: ApiContext): string {
  const encoded = new URL(c.req.url).pathname.split("/").slice(5).join("/");
  try {
    return `/${decodeURIComponent(encoded)}`;
  } catch {
    throw createHttpError(
      400,
      `the file's path must be percent-encoded UTF-8; got "${encoded.slice(0, 64)}"`,
    );
  }
}

function createBytesResponse({ stream, size }: { stream: ReadableStream; size: number }): Response {
  const headers = { "content-type": "application/octet-stream" };
  return new Response(stream.pipeThrough(new FixedLengthStream(size)), { headers });
}

async function handleUpload(
  c: ApiContext,
  consume: (body: ReadableStream) => Promise<void>,
): Promise<Response> {
  const upload = getUpload(c.req.raw);
  await consume(upload.openStream());
  return upload.createResponse(JSON.stringify({ ok: true }), 200);
}

function createArchivePath(): string {
  return `/tmp/workspace-${crypto.randomUUID()}.tar`;
}

export async function readFile(c: ApiContext): Promise<Response> {
  const path = parseFilePath(c);
  return createBytesResponse(await getAgent(c).request((box) => box.streamFile(path)));
}

export function writeFile(c: ApiContext): Promise<Response> {
  return handleUpload(c, async (body) => getAgent(c).write(parseFilePath(c), body));
}

/** Hard links become copies, since clients refuse an archive that has one. */
export async function persistWorkspace(c: ApiContext): Promise<Response> {
  const [agent, archive] = [getAgent(c), createArchivePath()];
  const excludes = (c.req.query("excludes") ?? "")
    .split(",")
    .map((path) => path.trim().replace(/^(\.?\/)+|\/+$/g, ""))
    .filter(Boolean)
    .map((path) => `--exclude=./${path}`);
  const tar = quoteShellWords(
    "tar",
    "-cf",
    archive,
    "--hard-dereference",
    "--anchored",
    "--no-wildcards",
    ...excludes,
    ".",
  );
  try {
    // Exit code 1 only means that a file changed while it was read.
    await runScript(agent, `${tar} || [ $? = 1 ]`, { status: 500 });
    return createBytesResponse(await agent.request((box) => box.streamFile(archive)));
  } finally {
    await agent.box.removeFile(archive);
  }
}

/** The archive is read through first, so that a damaged one changes nothing. */
export function hydrateWorkspace(c: ApiContext): Promise<Response> {
  return handleUpload(c, async (body) => {
    const [agent, archive] = [getAgent(c), createArchivePath()];
    await agent.write(archive, body);
    const script = `trap 'rm -f ${archive}' EXIT; tar -tf ${archive} >/dev/null && tar -xf ${archive} --no-same-owner`;
    await runScript(agent, script, { status: 400 });
  });
}
