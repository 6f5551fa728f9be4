import { LIMITS } from "../../contract/index.ts";
import { requireBodySize } from "./bodies.ts";

const CHUNK_BYTES = 256 * 1024;

/**
 * A request body passed to a method, which may return without reading all of it. Left unread, it would
 * make workerd reset the connection, and the caller would lose the response.
 */
class Upload {
  readonly #reader: ReadableStreamBYOBReader;
  #lastRead: Promise<unknown> = Promise.resolve();
  readonly #contentLength: number;
  #receivedBytes = 0;

  constructor({ headers, body }: Request) {
    this.#contentLength = Number(headers.get("content-length"));
    this.#reader = (body ?? new Blob([]).stream()).getReader({ mode: "byob" });
  }

  openStream(): ReadableStream {
    requireBodySize(this.#contentLength, LIMITS.uploadBytes);
    return new ReadableStream({
      type: "bytes",
      pull: async (controller): Promise<void> => {
        const chunk = await this.#read();
        if (chunk) return controller.enqueue(chunk);
        controller.close();
        controller.byobRequest?.respond(0);
      },
    });
  }

  /** Sends `json` at once, and ends when the caller has stopped uploading. */
  createResponse(json: string, status: number): Response {
    const body = new ReadableStream({
      start: (controller): void => controller.enqueue(new TextEncoder().encode(json)),
      pull: async (controller): Promise<void> => {
        while (await this.#read().catch(() => undefined));
        controller.close();
      },
    });
    return new Response(body, { status, headers: { "content-type": "application/json" } });
  }

  /** The body allows one read at a time. */
  #read(): Promise<Uint8Array | undefined> {
    const read = this.#lastRead.then(async () => {
      const { done, value } = await this.#reader.read(new Uint8Array(CHUNK_BYTES));
      this.#receivedBytes += value?.length ?? 0;
      requireBodySize(this.#receivedBytes, LIMITS.uploadBytes);
      return done ? undefined : value;
    });
    this.#lastRead = read;
    return read;
  }
}

const uploads = new WeakMap<Request, Upload>();

export function getUpload(request: Request): Upload {
  const upload = uploads.get(request) ?? new Upload(request);
  uploads.set(request, upload);
  return upload;
}
