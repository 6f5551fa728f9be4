import { type Sandbox, sandbox, unwrap } from "../../src/client/index.ts";
import { describeRefusal, repoSlug, type Substrate, type SubstrateRecipe } from "../../src/contract/index.ts";
import type { DemoRequest } from "./report.ts";

const MAX_OUTPUT_LINES = 4;
const UNLISTED_HOST = "unlisted.example";
const RECORD_RUN_COMMAND = "echo ran >> runs.txt";

/** `run` returns the lines to print, or throws if the step fails. */
export type Step = [title: string, run: () => Promise<string[]>];

export function createDemoSteps(substrate: Substrate, { repo, isSample, secondRef }: DemoRequest): Step[] {
  const recipe: SubstrateRecipe = { version: 1, repo, profiles: ["js-install"] };
  const box = sandbox(substrate, "demo", recipe);
  const fork = sandbox(substrate, "demo-fork", recipe);
  const secondRepo = { ...repo, ref: secondRef ?? repo.ref };
  const second = sandbox(substrate, "demo-second", { ...recipe, repo: secondRepo, template: "installed" });

  async function runNpm(target: Sandbox, name: string, command: string): Promise<string[]> {
    if (!(await target.stat("package.json")).ok)
      return ["There is no package.json, so npm has nothing to do."];
    return runCommand(target, name, command, isSample);
  }

  async function getSlotUsage(): Promise<{ busy: number; line: string }> {
    const { pools } = await substrate.poolStatus();
    const line = pools.map(({ pool, busy, cap }) => `${pool} ${busy}/${cap}`).join(", ");
    return { busy: pools.reduce((sum, { busy }) => sum + busy, 0), line: `Slots in use: ${line}` };
  }

  return [
    [
      "Take a slot",
      async () => {
        await box.admissionEnqueue();
        expect((await box.admissionAttempt()).admitted, "The key was not admitted.");
        return [(await getSlotUsage()).line];
      },
    ],
    [
      `Boot a sandbox and check out ${repoSlug(repo)} over HTTPS`,
      async () => {
        unwrap(await box.ensureSandbox({ mode: "refuse" }));
        return runCommand(box, "head", "git log --oneline -1");
      },
    ],
    [
      "Install its dependencies, under the js-install grant",
      () => runNpm(box, "install", "npm install --no-audit --no-fund --no-update-notifier"),
    ],
    ["Run its tests", () => runNpm(box, "test", "npm test --silent")],
    [
      "Try a host that the grant does not list",
      async () => {
        const lines = await runCommand(
          box,
          "leak",
          `curl -so /dev/null -w '%{http_code}' https://${UNLISTED_HOST}/`,
        );
        expect(lines.at(-1) === "403", `The response status is ${lines.at(-1)}, expected 403.`);
        const denial = (await box.denials()).find(({ host }) => host === UNLISTED_HOST);
        expect(denial, "The request is missing from the denial log.");
        return [...lines, `Denial log: ${denial.method} ${denial.host}${denial.path}: ${denial.reason}`];
      },
    ],
    [
      "Send one command twice, as a retry would",
      async () => {
        unwrap(await box.exec("count", RECORD_RUN_COMMAND));
        const { receipt } = unwrap(await box.exec("count", RECORD_RUN_COMMAND));
        expect(receipt.deduped, "The second call was not deduped.");
        await expectOneRun(box);
        return [
          `$ ${RECORD_RUN_COMMAND}`,
          "The second call got the first one's receipt. runs.txt has one line.",
        ];
      },
    ],
    [
      "Push without an approval",
      async () => {
        const pushed = await box.exec("push", "git push origin HEAD");
        expect(
          !pushed.ok && pushed.refusal.kind === "approval-required",
          "git push was not refused with approval-required.",
        );
        return ["$ git push origin HEAD", `Refused before it ran: ${describeRefusal(pushed.refusal)}.`];
      },
    ],
    [
      "Save a checkpoint",
      async () => {
        const { checkpoint } = unwrap(await box.saveCheckpoint("ready"));
        return [`"ready" holds the sandbox's files in ${Math.ceil(checkpoint.sizeBytes / 1024)} KiB.`];
      },
    ],
    [
      "Delete the workspace's files, then restore them",
      async () => {
        const lines = await runCommand(box, "delete", "rm -rf /workspace/*");
        expect(!(await box.stat("runs.txt")).ok, "runs.txt still exists after rm.");
        const { generation } = unwrap(await box.restoreCheckpoint("ready"));
        await expectOneRun(box);
        return [...lines, `The files are back, as generation ${generation}.`];
      },
    ],
    [
      "Fork the checkpoint, and test in the fork with no clone or install",
      async () => {
        unwrap(await box.fork("ready", fork.key));
        unwrap(await fork.ensureSandbox({ mode: "refuse" }));
        await expectOneRun(fork);
        return [...(await runNpm(fork, "test", "npm test --silent")), (await getSlotUsage()).line];
      },
    ],
    [
      `Save a template, and start ${secondRef ? "a second commit" : "a new key"} warm from it`,
      async () => {
        unwrap(await box.saveTemplate("installed"));
        const { source } = unwrap(await second.ensureSandbox({ mode: "refuse" }));
        expect(source === "template", `The workspace's source is "${source}", expected "template".`);
        const head = await runCommand(second, "head", "git log --oneline --decorate -1");
        const tests = await runNpm(second, "test", "npm test --silent");
        unwrap(await second.finish());
        return [...head, ...tests, "It fetched only what is new, and installed nothing."];
      },
    ],
    [
      "Checkpoint the other two and free their slots",
      async () => {
        await Promise.all([box.admissionRelease(), fork.admissionRelease()]);
        const { busy, line } = await getSlotUsage();
        expect(busy === 0, line);
        return [line];
      },
    ],
  ];
}

/** Runs `command`, and returns it followed by the last lines of its output. */
async function runCommand(box: Sandbox, name: string, command: string, mustPass = true): Promise<string[]> {
  const { exitCode, tail } = unwrap(await box.exec(name, command)).receipt;
  const output = tail.split("\n").filter((line) => line.trim());
  const lines = [`$ ${command}`, ...output.slice(-MAX_OUTPUT_LINES)];
  if (exitCode === 0) return lines;
  lines.push(`It exited with code ${exitCode}.`);
  expect(!mustPass, lines.join("\n"));
  return lines;
}

async function expectOneRun(box: Sandbox): Promise<void> {
  const { content } = unwrap(await box.readFile("runs.txt"));
  expect(content === "ran\n", `runs.txt has ${content.length} characters, expected one line, "ran".`);
}

function expect(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Error(message);
}
