import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { parse } from "jsonc-parser";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { SAMPLE_DEPENDENCY } from "../../cli/demo/sample.ts";
import { startNpmOrigin } from "../../local/npm-origin.ts";
import { startGitOrigin, startStack } from "../../local/testing.ts";
import { readCodeBlocks, writeDocFiles } from "../../scripts/doc-blocks.ts";

// The examples of the last release that its own tests did not run. Only scripts/check-upgrade.ts runs this file, in a
// copy where docs/ is that release's, beside ../released, which is all of it.

const RELEASED = resolve("../released");
const PROJECT = resolve("../project");
const ENTRY_POINTS = ["contract", "client", "worker", "define", "testing"];
const SOURCE_IN_WORKERD = "substrate-source,workerd,worker,browser";
const APP = {
  "package.json": JSON.stringify({ name: "app", scripts: { test: "echo tested" } }),
  "package-lock.json": JSON.stringify({ name: "app", lockfileVersion: 3, packages: { "": { name: "app" } } }),
};

let git, registry;

async function runShell(script, cwd = ".", overrides = {}) {
  const env = { ...process.env, NODE_OPTIONS: "--conditions=substrate-source", ...overrides };
  const { stdout } = await promisify(execFile)("bash", ["-ec", script], { cwd, env }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  return stdout;
}

async function findCodeBlock(page, part) {
  const found = (await readCodeBlocks(`docs/${page}.md`)).find((code) => code.includes(part));
  expect(found, `${part} in ${page}`).toBeDefined();
  return found;
}

const removeAccountSteps = (script) => script.replace(/.*# account$/gm, "");

beforeAll(async () => {
  [git, registry] = await Promise.all([
    startGitOrigin({ "acme/app": APP }),
    startNpmOrigin([SAMPLE_DEPENDENCY]),
  ]);
  await mkdir(join(PROJECT, "node_modules/.bin"), { recursive: true });
  await writeFile(join(PROJECT, "package.json"), '{ "type": "module" }');
  await symlink(resolve("."), join(PROJECT, "node_modules/substrate-sandboxes"));
  await symlink(resolve("scripts/substrate.mjs"), join(PROJECT, "node_modules/.bin/substrate"));
  await runShell(`node ${RELEASED}/cli/main.ts init`, PROJECT);
  await writeDocFiles("docs/client.md", PROJECT);
});

afterAll(() => Promise.all([git?.stop(), registry?.stop()]));

test("every name that an entry point exported is still there, and the examples compile", async () => {
  const { exports } = JSON.parse(await readFile(join(RELEASED, "package.json"), "utf8"));
  const options = "--ignoreConfig --declaration --emitDeclarationOnly --noCheck --module nodenext";
  const sources = ENTRY_POINTS.map((name) => exports[`./${name}`]["substrate-source"]);
  await runShell(
    `tsc ${options} --allowImportingTsExtensions --rootDir . --outDir types ${sources.join(" ")}`,
    RELEASED,
  );
  const listExportedNames = async (file) => {
    const text = await readFile(file.replace(/\.ts$/, ".d.ts"), "utf8");
    const starExports = [...text.matchAll(/^export (?:type )?\* from "(.+)"/gm)];
    return [
      ...(text.match(/(?<=^export (?:declare )?(?:const|function|class|type|interface) )\w+/gm) ?? []),
      ...(text
        .match(/(?<=^export (?:type )?\{)[^}]+/gm)
        ?.join()
        .match(/\b(?!type\b)\w+/g) ?? []),
      ...(await Promise.all(starExports.map(([, path]) => listExportedNames(join(file, "..", path))))).flat(),
    ];
  };
  const names = await Promise.all(
    sources.map((source) => listExportedNames(join(RELEASED, "types", source))),
  );
  expect(names.flat().length).toBeGreaterThan(100);
  const lines = ENTRY_POINTS.map(
    (name, index) =>
      `export type { ${names[index].map((item) => `${item} as ${name}_${item}`)} } from "substrate-sandboxes/${name}";`,
  );
  await writeFile("examples/names.ts", lines.slice(0, -1).join("\n"));
  await writeFile("scripts/names.ts", lines.at(-1));
  await runShell("tsc --project tsconfig.worker.json; tsc --project tsconfig.node.json");
});

test("a project that the release's `init` wrote passes its tests, and a dry run with the pages' settings", async () => {
  expect(await runShell(await findCodeBlock("client", "node --test"), PROJECT)).toMatch(/pass 2/);
  const config = join(PROJECT, "substrate/wrangler.jsonc");
  const [written, settings, previews] = [
    await readFile(config, "utf8"),
    `{${await findCodeBlock("settings", "POOL_CAPS")}}`,
    `{${await findCodeBlock("deployment", "PREVIEW_URL")}}`,
  ].map((text) => parse(text));
  const vars = {
    ...settings.vars,
    ...previews.vars,
    MODEL_PRICES: parse(await findCodeBlock("budgets", "my-model")),
  };
  await writeFile(config, JSON.stringify({ ...written, ...previews, vars }));
  await runShell("npx --no substrate deploy --dry-run", PROJECT, {
    WRANGLER_BUILD_CONDITIONS: SOURCE_IN_WORKERD,
  });
});

test("a clone deploys in a dry run, and still has the demo and the benchmark's cases", async () => {
  await runShell(removeAccountSteps(await findCodeBlock("deployment", "npm run substrate")));
  expect(await runShell("npm run demo")).toContain("Every step passed");
  const caseNames = /--only ([\w ]+) --json/.exec(await findCodeBlock("performance", "--only"))[1].split(" ");
  expect((await runShell("npm run bench -- --help")).split(/\W+/)).toEqual(expect.arrayContaining(caseNames));
});

test("`substrate run` checks out and tests, in a clone and in a project", async () => {
  const local = `--offline --origin github.com=${git.url} --origin ${Object.entries(registry.origins)[0].join("=")}`;
  const command = (await findCodeBlock("cli", "substrate run")).replace(" -- ", ` ${local} -- `);
  for (const cwd of [".", PROJECT])
    expect(
      await runShell(command, cwd, { PATH: `${PROJECT}/node_modules/.bin:${process.env.PATH}` }),
    ).toContain("tested");
});

test("`npm start` serves the page's curl, and the harness runs", async () => {
  const start = (await findCodeBlock("local", "npm start")).replace("8787", "0");
  const server = spawn("bash", ["-c", start], { stdio: ["ignore", "pipe", "ignore"], detached: true });
  onTestFinished(async () => {
    process.kill(-server.pid, "SIGTERM");
    await once(server, "close");
  });
  let banner = "";
  while (!banner.includes("State")) banner += (await once(server.stdout, "data"))[0];
  const [url, TOKEN] = [/Dashboard +(\S+)\/admin/, /Token +(\S+)/].map((pattern) => pattern.exec(banner)[1]);
  const curl = (await findCodeBlock("local", "curl")).replace("http://127.0.0.1:8787", url);
  expect(JSON.parse(await runShell(curl, ".", { TOKEN })).pools).toHaveLength(4);

  await writeFile("harness.ts", await findCodeBlock("local", "startStack"));
  expect(await runShell("node harness.ts")).toContain("pool: 'lean'");
});

test("the calls on the pages for egress and budgets give what they show", async () => {
  const stack = await startStack({
    vars: { GITHUB_TOKEN: "a-github-token" },
    origins: { "github.com": git.url, ...registry.origins },
  });
  onTestFinished(stack.stop);
  const calls = [
    ["egress", "denials"],
    ["budgets", "spend"],
  ];
  const code = (await Promise.all(calls.map((call) => findCodeBlock(...call)))).join("");
  const instrumented = code.replace(/^(await .*\));/gm, "seen.push($1);");
  await writeFile(
    "calls.ts",
    `import { sandbox } from "./src/client/index.ts";\nexport async function run(env, seen) {\n${instrumented}\nreturn seen;\n}`,
  );
  expect(
    await (await import(resolve("calls.ts"))).run({ SUBSTRATE: stack.facade("dispatcher") }, []),
  ).toMatchObject([
    { ok: true, receipt: { exitCode: 0 } },
    [],
    { execution: { reservedUsd: 0, capUsd: 10 }, consumer: { capUsd: 100, resetsAt: expect.any(Number) } },
  ]);
});
