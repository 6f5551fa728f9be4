import { type IncomingMessage, type RequestOptions, request } from "node:http";
import { json, text } from "node:stream/consumers";

/** A failure that the package reports under its own code, rather than as a file error. */
export class BackupError extends Error {
  readonly kind: "integrity" | "notFound" | "transfer" | "protocol";

  constructor(kind: BackupError["kind"], detail: string) {
    super(detail);
    this.kind = kind;
  }
}

export interface Part {
  partNumber: number;
  etag: string;
}

export async function uploadPart(host: string, partNumber: number, chunks: Buffer[]): Promise<Part> {
  const headers = { "content-length": chunks.reduce((sum, chunk) => sum + chunk.length, 0) };
  const response = await sendRequest({ host, method: "PUT", path: `/parts/${partNumber}`, headers }, chunks);
  return { partNumber, etag: ((await json(response)) as Part).etag };
}

export function download(host: string, size: number): Promise<IncomingMessage> {
  return sendRequest({ host, path: "/object", headers: { range: `bytes=0-${size - 1}` } }, []);
}

async function sendRequest(options: RequestOptions, chunks: Buffer[]): Promise<IncomingMessage> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const outgoing = request({ ...options, agent: false }, resolve);
    outgoing.on("error", (error) => reject(new BackupError("transfer", error.message)));
    for (const chunk of chunks) outgoing.write(chunk);
    outgoing.end();
  });
  const status = response.statusCode ?? 0;
  if (status < 300) return response;
  throw new BackupError(status === 404 ? "notFound" : "transfer", `${status}: ${await text(response)}`);
}
