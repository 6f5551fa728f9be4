import type { FileTree } from "../../local/git-origin.ts";
import { createPackage, type Package } from "../../local/npm-origin.ts";

export const SAMPLE_REPO = { owner: "acme", name: "blog" };

export const SAMPLE_DEPENDENCY: Package = createPackage(
  { name: "@acme/slug", version: "1.0.0", type: "module", main: "index.js" },
  { "index.js": `export const slug = (text) => text.toLowerCase().match(/[a-z0-9]+/g).join("-");\n` },
);

const manifest = {
  name: SAMPLE_REPO.name,
  private: true,
  type: "module",
  scripts: { test: "node --test --test-reporter=./report.js" },
  dependencies: { [SAMPLE_DEPENDENCY.name]: SAMPLE_DEPENDENCY.version },
};

/** A second commit, on a branch of its own. */
export const SAMPLE_CHANGE: { branch: string; files: FileTree } = {
  branch: "numbers",
  files: {
    "numbers.test.js": `import assert from "node:assert";
import test from "node:test";
import { link } from "./link.js";

test("a link keeps numbers", () => assert.equal(link("Top 10"), "/posts/top-10"));
`,
  },
};

export const SAMPLE_FILES: FileTree = {
  "package.json": JSON.stringify(manifest, null, 2),
  ".gitignore": "node_modules/\n",
  "report.js": `export default async function* (events) {
  for await (const { type, data } of events) {
    if (type === "test:pass" || type === "test:fail") yield type.slice(5) + ": " + data.name + "\\n";
  }
}
`,
  "link.js": `import { slug } from "${SAMPLE_DEPENDENCY.name}";

export const link = (title) => "/posts/" + slug(title);
`,
  "link.test.js": `import assert from "node:assert";
import test from "node:test";
import { link } from "./link.js";

test("a link joins the words of its title", () => assert.equal(link("Hello World"), "/posts/hello-world"));
test("a link drops punctuation", () => assert.equal(link("Ready? Go!"), "/posts/ready-go"));
`,
};
