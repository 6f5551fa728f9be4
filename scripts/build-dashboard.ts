// Bundles each of the dashboard's pages into one HTML document, with a Content-Security-Policy that allows only its script.
import { hash } from "node:crypto";
import { rename, writeFile } from "node:fs/promises";
import { build } from "esbuild";
import { resolvePackagePath } from "../local/paths.ts";

const OPERATOR_DIR = resolvePackagePath("src/operator");
const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="#4f6bed"><rect x="1" y="2" width="8" height="3" rx="1"/><rect x="4" y="6.5" width="8" height="3" rx="1"/><rect x="7" y="11" width="8" height="3" rx="1"/></svg>';

async function bundleEntry(entry: string): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [resolvePackagePath("dashboard", entry)],
    bundle: true,
    minify: true,
    write: false,
    format: "esm",
    jsx: "automatic",
    jsxImportSource: "preact",
  });
  return outputFiles.map((file) => file.text).join("");
}

async function buildPage(entry: string, style: string): Promise<string> {
  const script = await bundleEntry(entry);
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Substrate</title>
<link rel="icon" href="data:image/svg+xml,${encodeURIComponent(ICON)}">
<style>${style}</style>
<body><script type="module">${script}</script></body>
</html>`;
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${hash("sha256", script, "base64")}'`,
    // xterm.js writes style elements and attributes, and takes no nonce. No style can load or send anything.
    "style-src 'unsafe-inline'",
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join("; ");
  return JSON.stringify({ html, policy });
}

const style = await bundleEntry("styles/index.css");
const source = `export const DASHBOARD = ${await buildPage("main.tsx", style)};
export const SIGN_IN = ${await buildPage("sign-in.tsx", style)};
`;
// Renamed into place, so that a bundler never reads half of it.
const tempPath = `${OPERATOR_DIR}/pages.generated.${process.pid}`;
await writeFile(tempPath, source);
await rename(tempPath, `${OPERATOR_DIR}/pages.generated.ts`);
