import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { quoteShellWords } from "../../../src/contract/shell.ts";
import { validateChanges } from "../../../src/egress/effects/approval.ts";
import { deriveApproval } from "../../../src/egress/shell/derive-approval.ts";
import { findIrreversibleRule } from "../../../src/egress/shell/irreversible.ts";
import { Refusal } from "../../../src/runtime/refusal.ts";
import { forAll } from "../../support/for-all.ts";

const directory = mkdtempSync(join(tmpdir(), "substrate-shell-"));
afterAll(() => rmSync(directory, { recursive: true }));
symlinkSync("/bin/bash", join(directory, "bash"));

/** Bash finds no program but itself, and its `git` only prints the ref. */
function runBash(script) {
  const env = { PATH: directory, "BASH_FUNC_git%%": '() { echo "$3" >&3; }' };
  const stdio = ["ignore", "pipe", "pipe", "pipe"];
  const { output } = spawnSync("/bin/bash", ["--norc", "-c", script], {
    cwd: directory,
    env,
    stdio,
    encoding: "utf8",
  });
  return { stdout: output[1], stderr: output[2], pushed: output[3].split("\n").filter(Boolean) };
}

const escapeMatches = (text, special) => text.replace(special, "\\$&");
const QUOTINGS = [
  (text) => `'${text.replaceAll("'", "'\\''")}'`,
  (text) => `"${escapeMatches(text, /["\\$`]/g)}"`,
  (text) => `$"${escapeMatches(text, /["\\$`]/g)}"`,
  // A backslash that escapes nothing stays as it is.
  (text) => `"${escapeMatches(text, /["$`]|\\(?=["\\$`\n]|$)/g)}"`,
  (text) => `$'${escapeMatches(text, /['\\]/g).replaceAll("\n", "\\n").replaceAll("\t", "\\t")}'`,
  (text) => escapeMatches(text, /[^\w\n]/g).replaceAll("\n", "'\n'"),
];
const quoting = fc.constantFrom(...QUOTINGS);

const createWordArbitrary = (word) =>
  fc
    .tuple(fc.nat(word.length - 1), fc.oneof(fc.constant(String), quoting), fc.constantFrom("", "", "\\\n"))
    .map(([index, quote, gap]) => word.slice(0, index) + gap + quote(word.slice(index)));

const push = fc
  .tuple(
    fc.constantFrom("", "", "A=1 ", "A='x y' ", "A=$(:) ", "2>&2 ", "<<<$(:) "),
    createWordArbitrary("git"),
    createWordArbitrary("push"),
    fc.nat(9999).chain((number) => createWordArbitrary(`r${number}`)),
    fc.constantFrom(" ", "\t", " \\\n "),
  )
  .map(([before, git, action, ref, space]) => before + [git, action, "origin", ref].join(space));

/** Each does nothing, and has syntax that could desynchronize a lexer. */
// biome-ignore format: a list of commands
const NO_OP_COMMANDS = [
  ": \\'", ': \\"', `: "it's"`, `: 'a "b'`, ": a#b", ": $#", ": \\#", ": '$('", ": \\`", ": \u00a0#", ": git push origin idle",
  `: \${a%% #*}`, `: "\${a:-"it's"}"`, `: \${a//(/}`, `: \${a:-; git push origin idle}`, ": `: #`", ": $((1 << 2))", "list=(1 2)",
];

/** A here-document whose delimiter is in none of its lines. */
function formatHereDocument(operator, quote, body, after = "") {
  const end = `E${body.length}`;
  return `{ ${operator}${quote}${end}${quote}${after}\n${body}\n${operator.endsWith("-") ? "\t" : ""}${end}\n}`;
}

/** Bash 5.2 misreads what follows a here-document in a substitution. */
const formatSubstitution = (script, quote) => (/<<-?['"]?E/.test(script) ? `eval ${quote(script)}` : script);

/** In these bash runs the script. */
const EXECUTING_WRAPPERS = [
  (script) => `( ${script} )`,
  (script) => `{ ${script}; }`,
  (script) => `if :; then ${script}; fi`,
  (script) => `for i in 1; do ${script}\ndone`,
  (script) => `case a in a) ${script};; esac`,
  (script) => `case a in (a) ${script};; esac`,
  (script) => `{ f${script.length}() { ${script}; }; f${script.length}; }`,
  (script, quote) => `: $( ${formatSubstitution(script, quote)} )`,
  (script, quote) => `: "a $( ${formatSubstitution(script, quote)} ) b"`,
  (script) => `: "$( ${formatHereDocument("bash <<", "'", script)} )"`,
  (script, quote) => `: "\${a:-$( ${formatSubstitution(script, quote)} )}"`,
  (script) => `: \`${escapeMatches(script, /[`\\$]/g)}\``,
  (script, quote) => `{ read -d '' < <( ${formatSubstitution(script, quote)} ); :; }`,
  (script, quote) => `eval ${quote(script)}`,
  (script, quote) => `bash -c ${quote(script)}`,
  (script, quote) => `bash <<< ${quote(script)}`,
  (script, quote) => `echo ${quote(script)} |\n bash`,
  (script, quote) => `echo ${quote(script)} |& ( bash )`,
  (script) => formatHereDocument("bash <<", "'", script),
  (script) => formatHereDocument("bash <<", "", escapeMatches(script, /[`\\$]/g)),
  (script, quote) => formatHereDocument(": <<", "", `it's "\n$( ${formatSubstitution(script, quote)} )`),
];

/** In these it is only text. */
const LITERAL_WRAPPERS = [
  (script, quote) => `: ${quote(script)}`,
  (script, quote) => `{ echo ${quote(script)} || bash; }`,
  (script) => `{ : # ${script.replaceAll("\n", " ")}\n}`,
  (script) => formatHereDocument(": <<", '"', script, "; :"),
  (script) => formatHereDocument(": <<-", "'", script),
  (script) => `: "$( ${formatHereDocument(": <<", "'", script)} )"`,
  (script) => `{ : <<'E${script.length}'\n E${script.length}\n${script}\nE${script.length}\n}`,
];

function createScriptArbitrary(depth) {
  const wrapped =
    depth > 0 &&
    fc.tuple(
      fc.constantFrom(...EXECUTING_WRAPPERS, ...LITERAL_WRAPPERS),
      createScriptArbitrary(depth - 1),
      quoting,
    );
  const nested = wrapped ? wrapped.map(([wrap, script, quote]) => wrap(script, quote)) : push;
  const command = fc.oneof(push, fc.constantFrom(...NO_OP_COMMANDS), { arbitrary: nested, weight: 3 });
  return fc
    .tuple(fc.array(command, { minLength: 1, maxLength: 2 }), fc.constantFrom("; ", "\n", " && ", " &&\n"))
    .map(([commands, separator]) => commands.join(separator));
}

test("the pushes that are parsed from a script are exactly those that real bash runs", async () => {
  const property = fc.property(createScriptArbitrary(3), (script) => {
    const { pushed, stderr } = runBash(script);
    expect(stderr).toBe("");
    expect(new Set(deriveApproval(script).refs)).toEqual(new Set(pushed));
    expect(findIrreversibleRule(script)).toBe(pushed.length > 0 ? "git push" : undefined);
  });
  await forAll(property, 100);
});

test("any text gets a rule, none, or the refusal of excessive nesting", async () => {
  const fragments = [..."'\"\\`$(){}<>|&;#\n\r\t -", "<<", "$(", "${", "$'", "E", "case", " in ", "esac"];
  const words = ["git", " push", "sh", " -c ", "eval ", "é", "\ud800"];
  const anyText = fc.string({ unit: fc.constantFrom(...fragments, ...words), maxLength: 60, size: "max" });
  const property = fc.property(anyText, anyText, (command, stdin) => {
    deriveApproval(command);
    try {
      expect(findIrreversibleRule(command, stdin)).toBeOneOf(["git push", undefined]);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
  });
  await forAll(property, 1000);
});

test("real bash splits quoted words back into exactly those words", async () => {
  const word = fc.string({ unit: fc.constantFrom(..."a'\"\\$`*?[~!#=;&|(){}<> \t\r\né🔑") });
  const property = fc.property(fc.array(word, { minLength: 1, maxLength: 30, size: "max" }), (words) => {
    expect(runBash(quoteShellWords("printf", "%s\\0", ...words)).stdout).toBe(`${words.join("\0")}\0`);
  });
  await forAll(property, 10);
});

test("an approval of a push's text allows each ref that real git would update, and none that it would delete", async () => {
  const identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"];
  const git = (...args) => execFileSync("git", [...identity, ...args], { cwd: directory, encoding: "utf8" });
  git("init", "--quiet", "--template=", "--initial-branch=main");
  git("commit", "--quiet", "--allow-empty", "--message=first");
  for (const ref of ["heads/a/b", "tags/v1"]) git("update-ref", `refs/${ref}`, "HEAD");
  git("clone", "--quiet", "--template=", "--bare", ".", "origin");

  const source = fc.constantFrom("main", "a/b", "v1", "heads/main", "tags/v1", "refs/heads/a/b");
  const destination = fc.oneof(source, fc.constantFrom("new", "heads/new", "refs/tags/new", "refs/for/main"));
  const refspec = fc.oneof(
    fc.tuple(fc.constantFrom("", "+"), source).map((parts) => parts.join("")),
    fc
      .tuple(fc.oneof(source, fc.constantFrom("HEAD", "+HEAD", "")), destination)
      .map((parts) => parts.join(":")),
    fc.constant("tag v1"),
  );
  const flags = fc.constantFrom(
    "",
    "-f",
    "-u",
    "--atomic",
    "--no-verify",
    "--repo origin",
    "-d",
    "-fd",
    "--delete",
  );
  const seen = { moved: 0, deleted: 0 };
  const property = fc.property(flags, fc.array(refspec, { minLength: 1, maxLength: 3 }), (flag, refspecs) => {
    const args = `push ${flag} origin ${refspecs.join(" ")}`.split(/ +/);
    const { stdout } = spawnSync("git", [...args, "--dry-run", "--porcelain"], {
      cwd: directory,
      encoding: "utf8",
    });
    const changes = [...stdout.matchAll(/^(.)\t.*:(\S+)\t/gm)];
    const approval = deriveApproval(quoteShellWords("git", ...args));
    for (const [, mark, target] of changes) {
      const change = { target, action: mark === "-" ? "delete" : "update" };
      const result = validateChanges([change], approval, { slots: new Map(), ownsRef: () => false });
      expect("claims" in result, target).toBe(mark !== "-");
      seen[mark === "-" ? "deleted" : "moved"]++;
    }
  });
  await forAll(property, 30);
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(0);
});
