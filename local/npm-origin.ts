import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { gzipSync } from "node:zlib";
import { defaultUrl } from "registry-url";
import { Header } from "tar";
import { LOOPBACK, listenOnLoopback } from "./network/sockets.ts";

const TAR_BLOCK_BYTES = 512;

export const REGISTRY_URL: string = new URL(defaultUrl).origin;

export type Package = { name: string; version: string; tarball: Buffer };

export interface NpmOrigin extends AsyncDisposable {
  /** For a stack's `origins`. */
  origins: Record<string, string>;
  stop(): Promise<void>;
}

export function createPackage(
  manifest: { name: string; version: string; [field: string]: unknown },
  files: Record<string, string>,
): Package {
  const entries = Object.entries({ "package.json": JSON.stringify(manifest), ...files }).map(
    ([name, text]) => {
      const size = Buffer.byteLength(text);
      const entry = Buffer.alloc(TAR_BLOCK_BYTES * (1 + Math.ceil(size / TAR_BLOCK_BYTES)));
      new Header({ path: `package/${name}`, type: "File", mode: 0o644, size }).encode(entry);
      entry.write(text, TAR_BLOCK_BYTES);
      return entry;
    },
  );
  const tarball = gzipSync(Buffer.concat([...entries, Buffer.alloc(2 * TAR_BLOCK_BYTES)]));
  return { name: manifest.name, version: manifest.version, tarball };
}

/** Serves the npm registry routes that installing `packages` needs, on loopback. Other requests go to `fallback`. */
export async function startNpmOrigin(
  packages: Package[],
  fallback: RequestListener = (_request, response) => response.writeHead(404).end(),
): Promise<NpmOrigin> {
  const documents = new Map(packages.flatMap(createDocuments));
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    const body = documents.get(String(request.url).replace(/%2f/i, "/"));
    if (body) response.end(body);
    else fallback(request, response);
  });
  const url = `http://${LOOPBACK}:${await listenOnLoopback(server)}`;
  const stop = async (): Promise<void> => {
    server.close().closeAllConnections();
    await once(server, "close");
  };
  return { origins: { [new URL(REGISTRY_URL).host]: url }, stop, [Symbol.asyncDispose]: stop };
}

function createDocuments({ name, version, tarball }: Package): [path: string, body: Buffer][] {
  const path = `/${name}/-/${name.split("/").at(-1)}-${version}.tgz`;
  const dist = { tarball: REGISTRY_URL + path, integrity: `sha512-${hash("sha512", tarball, "base64")}` };
  const packument = {
    name,
    "dist-tags": { latest: version },
    versions: { [version]: { name, version, dist } },
  };
  return [
    [`/${name}`, Buffer.from(JSON.stringify(packument))],
    [path, tarball],
  ];
}
