import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdir, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import { create } from "tar";
import { LOOPBACK, listenOnLoopback } from "../../../local/network/sockets.ts";
import { sendJson, sha256 } from "./harness.ts";

export async function writeTree(scratch, files) {
  const root = await mkdtemp(join(scratch, "tree-"));
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), content);
  }
  return root;
}

export async function createTarball(scratch, files) {
  return buffer(create({ cwd: await writeTree(scratch, files), gzip: true }, Object.keys(files)));
}

/** Verdaccio with no uplink, holding version 1.0.0 of each name. Each package exports its name. */
export async function startVerdaccio(scratch, names) {
  // It takes a second to import, and most users of this file do not need it.
  const { runServer } = await import("verdaccio");
  const server = await runServer({
    configPath: join(scratch, "config.yaml"),
    self_path: scratch,
    storage: join(scratch, "storage"),
    uplinks: {},
    packages: { "**": { access: "$all", publish: "$all" } },
    web: { enable: false },
    log: { type: "stdout", level: "fatal" },
  });
  server.keepAliveTimeout = 0;
  const url = `http://${LOOPBACK}:${await listenOnLoopback(server)}`;
  for (const name of names) {
    const manifest = { name, version: "1.0.0" };
    const data = await createTarball(scratch, {
      "package/package.json": JSON.stringify(manifest),
      "package/index.js": `module.exports = "${name}";`,
    });
    const file = `${name.split("/").at(-1)}-1.0.0.tgz`;
    const dist = {
      tarball: `${url}/${name}/-/${file}`,
      shasum: createHash("sha1").update(data).digest("hex"),
    };
    const published = await fetch(`${url}/${encodeURIComponent(name)}`, {
      method: "PUT",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({
        name,
        "dist-tags": { latest: "1.0.0" },
        versions: { "1.0.0": { ...manifest, dist } },
        _attachments: { [file]: { data: data.toString("base64"), length: data.length } },
      }),
    });
    if (!published.ok) throw new Error(`publishing ${name}: ${await published.text()}`);
  }
  return { url, stop: () => server.close().closeAllConnections() };
}

/** A simple index and its file host, holding the package `greeting`. */
export async function createPythonIndex(scratch) {
  const info = "greeting-1.0.dist-info";
  const cwd = await writeTree(scratch, {
    "greeting.py": 'TEXT = "hello from a wheel"',
    [`${info}/METADATA`]: "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
    [`${info}/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    [`${info}/RECORD`]: "",
  });
  const file = "greeting-1.0-py3-none-any.whl";
  await promisify(execFile)("python3", ["-m", "zipfile", "-c", file, "greeting.py", info], { cwd });
  const wheel = await readFile(join(cwd, file));
  const link = `<a href="https://files.pythonhosted.org/packages/${file}#sha256=${sha256(wheel)}">${file}</a>`;
  return {
    "pypi.org": ({ url }, response) =>
      response.writeHead(url === "/simple/greeting/" ? 200 : 404, { "content-type": "text/html" }).end(link),
    "files.pythonhosted.org": (_request, response) => response.end(wheel),
  };
}

/** A sparse index and its file host, holding the crate `greeting`. */
export async function createCratesIndex(scratch) {
  const crate = await createTarball(scratch, {
    "greeting-1.0.0/Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n',
    "greeting-1.0.0/src/lib.rs": 'pub const TEXT: &str = "hello from a crate";',
  });
  const entry = {
    name: "greeting",
    vers: "1.0.0",
    deps: [],
    cksum: sha256(crate),
    features: {},
    yanked: false,
  };
  return {
    "index.crates.io": ({ url }, response) =>
      sendJson(response, url === "/config.json" ? { dl: "https://static.crates.io/crates" } : entry),
    "static.crates.io": (_request, response) => response.end(crate),
  };
}
