// Runs the last release's documented examples against the last commit, in a copy outside the checkout. That release's
// pages, examples and tests of them come from git, and change only by the changelog's steps. Arguments go to vitest.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdir, mkdtemp, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { resolvePackagePath } from "../local/paths.ts";

const RELEASE = "2ad706c";
const TESTS = [
  "test/slow/kit/{readme,api-docs,client-docs,examples,start}.test.ts",
  "test/slow/operator/cli.test.ts",
  "test/local/{front,serve}.test.ts",
  "test/upgrade/*.test.ts",
];

/** It reads the release's private source. */
const EXCLUDED_TEST_NAMES = "every method has an example";

type Edit = [from: string, to: string];

/** Private functions that the release's tests import. No page of the docs named them. */
const RENAMED_IMPORTS: Edit[] = [
  ["{ init }", "{ initProject as init }"],
  ["{ facadeOf }", "{ createFacade as facadeOf }"],
  ["packagePath", "resolvePackagePath"],
  ["codeBlocks", "readCodeBlocks"],
  ["admin.pools()", "admin.listPools()"],
];

/** Error text that the release's tests match. The changelog says that such text is reworded. */
const REWORDED_ERRORS: Edit[] = [["no execution with that key", "no execution with key"]];

/** By the words in the changelog that begin each step. */
const UPGRADE_STEPS: Record<string, Edit> = {
  "The type `ConsumerRow` is `ConsumerConfig`.": ["ConsumerRow", "ConsumerConfig"],
  "Every egress denial has status 403,": [" 520", " 403"],
};

function extractCommit(commit: string, directory: string, ...paths: string[]): void {
  const input = execFileSync("git", ["archive", commit, ...paths], {
    cwd: resolvePackagePath(),
    maxBuffer: 2 ** 30,
  });
  execFileSync("tar", ["-x", "-C", directory], { input });
}

async function applyEdits(directory: string, edits: Edit[]): Promise<void> {
  for (const name of await readdir(directory, { recursive: true })) {
    if (!/\.(ts|md)$/.test(name)) continue;
    const text = await readFile(join(directory, name), "utf8");
    await writeFile(
      join(directory, name),
      edits.reduce((edited, [from, to]) => edited.replaceAll(from, to), text),
    );
  }
}

const changelog = await readFile(resolvePackagePath("CHANGELOG.md"), "utf8");
const unlistedStep = Object.keys(UPGRADE_STEPS).find((step) => !changelog.includes(step));
if (unlistedStep) throw new Error(`The changelog has no step "${unlistedStep}".`);

const tempDirectory = await mkdtemp(join(tmpdir(), "substrate-upgrade-"));
try {
  const [releaseDirectory, testDirectory] = [join(tempDirectory, "released"), join(tempDirectory, "mixed")];
  await Promise.all([mkdir(releaseDirectory), mkdir(testDirectory)]);
  extractCommit(RELEASE, releaseDirectory);
  extractCommit("HEAD", testDirectory, ":!test", ":!docs", ":!examples");
  extractCommit(RELEASE, testDirectory, "README.md", "docs", "examples", "test");
  await applyEdits(join(testDirectory, "test"), [...RENAMED_IMPORTS, ...REWORDED_ERRORS]);
  const testedDirectories = ["docs", "examples", "test"].map((name) => join(testDirectory, name));
  for (const directory of [...testedDirectories, join(releaseDirectory, "src")])
    await applyEdits(directory, Object.values(UPGRADE_STEPS));
  extractCommit("HEAD", testDirectory, "test/upgrade");
  await symlink(resolvePackagePath("node_modules"), join(tempDirectory, "node_modules"));
  for (const name of ["node_modules", ".tools"])
    await symlink(resolvePackagePath(name), join(testDirectory, name));
  const test = { include: TESTS, maxWorkers: 1, testTimeout: 300_000, hookTimeout: 120_000 };
  await writeFile(join(testDirectory, "vitest.config.ts"), `export default ${JSON.stringify({ test })};`);
  const vitest = [
    "vitest",
    "run",
    `--testNamePattern=^(?!.*(${EXCLUDED_TEST_NAMES}))`,
    ...process.argv.slice(2),
  ];
  process.exitCode =
    spawnSync("node", ["scripts/run.mjs", ...vitest], { cwd: testDirectory, stdio: "inherit" }).status ?? 1;
} finally {
  await rm(tempDirectory, { recursive: true, force: true });
}
