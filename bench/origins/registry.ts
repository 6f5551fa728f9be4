import { randomBytes } from "node:crypto";
import { pipeline, Readable } from "node:stream";
import { type NpmOrigin, type Package, startNpmOrigin } from "../../local/npm-origin.ts";
import { createArray } from "../measure.ts";
import { MB } from "../workloads.ts";

const MEGABYTE = randomBytes(MB);
const SMALL_BODY = Buffer.alloc(1000, "x");

/** Beside its packages it serves `/small/N`, and `/sized/N` and `/chunked/N`, which are N megabytes with and without a stated length. */
export function startRegistry(packages: Package[] = []): Promise<NpmOrigin> {
  return startNpmOrigin(packages, ({ url = "" }, response) => {
    const [, kind, megabytes] = url.split("/");
    if (kind === "sized") response.setHeader("content-length", Number(megabytes) * MB);
    if (kind === "small") response.end(SMALL_BODY);
    else if (kind !== "sized" && kind !== "chunked") response.writeHead(404).end();
    else pipeline(Readable.from(createArray(Number(megabytes), () => MEGABYTE)), response, () => undefined);
  });
}
