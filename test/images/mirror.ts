import { createReadStream, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { BUILD_DIR, ISOLATION_ARGS, runBuildah, withContainer } from "./buildah.ts";

const MIRROR_DIR = join(BUILD_DIR, "mirror");

/** What the tests install, by the class that they install it on. */
const PACKAGES = { lean: ["postgresql"], browser: ["chromium-headless-shell"] };

export const APT_INSTALL =
  "apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends";

const getMirrorPath = (host, path) => join(MIRROR_DIR, host, decodeURIComponent(path));

/** Copies the signed indexes of the images' own sources, and the packages that apt would fetch. */
export async function fillMirror() {
  for (const [image, packages] of Object.entries(PACKAGES)) {
    const script = `apt-get update -qq && apt-get update --print-uris && apt-get install -qq --print-uris --no-install-recommends ${packages.join(" ")}`;
    const uriListing = withContainer(image, (container) =>
      runBuildah("run", ...ISOLATION_ARGS, container, "sh", "-c", script),
    );
    for (const [, address] of uriListing.matchAll(/^'(.*?)'/gm)) {
      const { host, pathname } = new URL(address);
      const path = getMirrorPath(host, pathname);
      if (path.endsWith(".deb") && existsSync(path)) continue;
      const response = await fetch(address);
      // apt also lists indexes that a source may lack.
      if (!response.ok) continue;
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, await response.bytes());
    }
  }
}

/** Returns the host name in the images' apt sources, and a handler that serves the mirror for it. */
export function createAptMirror() {
  const [host] = readdirSync(MIRROR_DIR);
  const serve = ({ url }, response) => {
    const path = getMirrorPath(host, url);
    if (existsSync(path)) createReadStream(path).pipe(response);
    else response.writeHead(404).end();
  };
  return { host, serve };
}
