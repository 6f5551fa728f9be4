import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { readFileSync, realpathSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitOrigin, startStack } from "../../local/testing.ts";
import { ensureCondaPrefix } from "../../scripts/setup/installers.mjs";
import { createSandbox, sha256, startOrigins } from "../e2e/egress/harness.ts";
import { createTarball, writeTree } from "../e2e/egress/registries.ts";
import { ON_IMAGES } from "../support/world.ts";
import { createRecipe } from "../unit/egress/fixtures.ts";
import { installOnce } from "./install.ts";

// Each ecosystem's real client, at its default registry, against a loopback server that holds one package.

const CLIENTS = ensureCondaPrefix("ecosystems", "mvn", ["go-nocgo", "maven", "ruby"]);
const corepack = installOnce("corepack", { corepack: "0.36.0" });
const APT = "apt.example.com";
const HOSTS = [
  ...[
    "proxy.golang.org",
    "storage.googleapis.com",
    "repo.maven.apache.org",
    "rubygems.org",
    "index.rubygems.org",
  ],
  ...["nodejs.org", "repo.yarnpkg.com", APT],
];

/** By host and path. A URL is a redirect. */
const served = {};
let scratch;
let git;
let web;
let stack;

function handleRequest({ host, url }, response) {
  const found = served[host + url];
  if (found instanceof URL) response.writeHead(302, { location: found.href }).end();
  else response.writeHead(found === undefined ? 404 : 200).end(found);
}

/** Runs `command` in a directory with `files`, and returns the file `out`. */
async function buildPackage(files, command) {
  const cwd = await writeTree(scratch, files);
  execFileSync("sh", ["-c", command], { cwd, stdio: "pipe" });
  return readFileSync(join(cwd, "out"));
}

async function expectToPrint(profile, command, output) {
  await using box = createSandbox(stack, createRecipe({ profiles: [profile] }));
  expect(await box.run(command)).toContain(output);
  expect(await box.getDenials()).toEqual([]);
}

beforeAll(async () => {
  scratch = await mkdtemp(join(tmpdir(), "substrate-ecosystems-"));
  git = await startGitOrigin({ "acme/app": { "README.md": "app" } });
  web = await startOrigins(Object.fromEntries(HOSTS.map((host) => [host, handleRequest])));
  stack = await startStack({
    origins: { ...web.origins, "github.com": git.url },
    vars: { APT_MIRROR: `https://${APT}` },
    toolDirs: ON_IMAGES ? [] : [realpathSync(CLIENTS), corepack],
  });
});

afterAll(async () => {
  await stack?.stop();
  await Promise.all([web?.stop(), git?.stop(), scratch && rm(scratch, { recursive: true })]);
});

test("go downloads a module that its proxy keeps in a bucket", async () => {
  const [module, bucket] = [
    "example.com/greeting",
    "storage.googleapis.com/proxy-golang-org-prod/a.zip?sig=1",
  ];
  const file = `${module}@v1.0.0/text.txt`;
  const zip = `import zipfile; zipfile.ZipFile("out", "w").write("${file}")`;
  Object.assign(served, {
    [`proxy.golang.org/${module}/@v/v1.0.0.info`]: '{"Version":"v1.0.0"}',
    [`proxy.golang.org/${module}/@v/v1.0.0.mod`]: `module ${module}\n`,
    [`proxy.golang.org/${module}/@v/v1.0.0.zip`]: new URL(`https://${bucket}`),
    [bucket]: await buildPackage({ [file]: "hello from Go" }, `python3 -c '${zip}'`),
  });
  // Only Google can sign for the checksum database.
  const command = `GONOSUMDB=example.com go mod download ${module}@v1.0.0; cat ~/go/pkg/mod/${file}`;
  await expectToPrint("go-install", command, "hello from Go");
});

test("maven resolves a parent from Central", async () => {
  const coordinates = "<groupId>com.example</groupId><artifactId>parent</artifactId><version>1</version>";
  const formatPom = (content) => `<project><modelVersion>4.0.0</modelVersion>${content}</project>`;
  served["repo.maven.apache.org/maven2/com/example/parent/1/parent-1.pom"] = formatPom(
    `${coordinates}<packaging>pom</packaging>`,
  );
  const pom = formatPom(`<parent>${coordinates}</parent><artifactId>app</artifactId>`);
  // conda-forge's JDK has a key store of its own, where Debian's uses the system's.
  const trust = ON_IMAGES ? "" : "MAVEN_OPTS=-Djavax.net.ssl.trustStore=/etc/ssl/certs/java/cacerts";
  await expectToPrint("java-install", `echo '${pom}' > pom.xml; ${trust} mvn -B validate`, "BUILD SUCCESS");
});

test("bundler installs a gem", async () => {
  const spec = `Gem::Specification.new("greeting", "1.0.0") { |s| s.summary = s.author = "a"; s.files = ["lib/greeting.rb"] }`;
  const gem = await buildPackage(
    { "a.gemspec": spec, "lib/greeting.rb": 'puts "hello from a gem"' },
    `PATH=${CLIENTS}/bin:$PATH gem build a.gemspec --output out`,
  );
  const info = `---\n1.0.0 |checksum:${sha256(gem)}\n`;
  Object.assign(served, {
    "index.rubygems.org/versions": `created_at: 2026-01-01T00:00:00Z\n---\ngreeting 1.0.0 ${hash("md5", info)}\n`,
    "index.rubygems.org/info/greeting": info,
    "rubygems.org/gems/greeting-1.0.0.gem": gem,
  });
  const command = `printf 'source "https://rubygems.org"\\ngem "greeting"\\n' > Gemfile
    export BUNDLE_PATH=/tmp/gems; bundle install; bundle exec ruby -e 'require "greeting"'`;
  await expectToPrint("ruby-install", command, "hello from a gem");
});

test("apt downloads from a source that says http", async () => {
  const control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n";
  const deb = await buildPackage(
    { "root/DEBIAN/control": control, "root/text": "hello from apt" },
    "chmod -R 755 root && dpkg-deb --build root out",
  );
  Object.assign(served, {
    [`${APT}/debian/Packages`]: `${control}Filename: greeting.deb\nSize: ${deb.length}\nSHA256: ${sha256(deb)}\n`,
    [`${APT}/debian/greeting.deb`]: deb,
  });
  // With the host's programs, a sandbox has no /etc/apt or /var.
  const command = `mkdir -p /etc/apt /var/lib/dpkg /var/lib/apt/lists /var/cache/apt; touch /var/lib/dpkg/status
    echo 'deb [trusted=yes] http://${APT}/debian /' > /etc/apt/sources.list
    apt-get update; apt-get download greeting; dpkg-deb -x greeting*.deb out; cat out/text`;
  await expectToPrint("apt-install", command, "hello from apt");
});

test("node-gyp fetches Node's headers, and corepack the project's Yarn", async () => {
  const headers = await createTarball(scratch, { "node/include/node/node.h": "a header" });
  // It looks for the running release under one path, and for any other under another.
  for (const [directory, version] of Object.entries({
    "download/release": process.version,
    dist: "v22.0.0",
  })) {
    const name = `node-${version}-headers.tar.gz`;
    served[`nodejs.org/${directory}/${version}/${name}`] = headers;
    served[`nodejs.org/${directory}/${version}/SHASUMS256.txt`] = `${sha256(headers)}  ${name}\n`;
  }
  served["repo.yarnpkg.com/4.9.0/packages/yarnpkg-cli/bin/yarn.js"] = 'console.log(" and a Yarn")';
  const command = `gyp() { node "$(dirname "$(realpath "$(which npm)")")/../node_modules/node-gyp/bin/node-gyp.js" "$@"; }
    gyp install; gyp install 22.0.0; cat ~/.cache/node-gyp/*/include/node/node.h
    echo '{"packageManager":"yarn@4.9.0"}' > package.json
    ${ON_IMAGES ? "" : `${corepack}/node_modules/.bin/`}corepack yarn`;
  await expectToPrint("js-install", command, `${"a header".repeat(2)} and a Yarn`);
});
