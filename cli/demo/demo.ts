import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { styleText } from "node:util";
import { startGitOrigin } from "../../local/git-origin.ts";
import { startNpmOrigin } from "../../local/npm-origin.ts";
import { resolvePackagePath } from "../../local/paths.ts";
import { PACKAGE_CONFIG_PATH } from "../../local/project.ts";
import { type Stack, startStack } from "../../local/stack.ts";
import {
  escapeUnprintable,
  formatDuration,
  stripTerminalControls,
} from "../../src/operator/client/format.ts";
import { parseRepo } from "../flags.ts";
import { type DemoRequest, END_MARKER, type StepReport } from "./report.ts";
import { SAMPLE_CHANGE, SAMPLE_DEPENDENCY, SAMPLE_FILES, SAMPLE_REPO } from "./sample.ts";

const TITLE_COLUMNS = 68;
const CONSUMER = {
  main: resolvePackagePath("cli/demo/consumer.worker.ts"),
  services: { SUBSTRATE: "DispatcherFacade" },
};

export interface DemoOptions {
  /** A repository on GitHub. Without one the demo serves its own, and stays offline. */
  repo?: string;
  /** Local servers that replace the hosts that `repo` needs. With these the demo stays offline too. */
  origins?: Record<string, string>;
  print?: (text: string) => void;
}

/** Rejects if any step fails. */
export async function runDemo({ repo, origins, print = console.log }: DemoOptions = {}): Promise<void> {
  if (repo !== undefined) return runOnNewStack({ repo: parseRepo(repo), isSample: false }, origins, print);
  const slug = `${SAMPLE_REPO.owner}/${SAMPLE_REPO.name}`;
  const git = await startGitOrigin({ [slug]: SAMPLE_FILES });
  const registry = await startNpmOrigin([SAMPLE_DEPENDENCY]);
  try {
    await git.git(slug, "switch", "--create", SAMPLE_CHANGE.branch);
    await git.commit(slug, SAMPLE_CHANGE.files);
    await git.git(slug, "switch", "main");
    await runOnNewStack(
      { repo: SAMPLE_REPO, isSample: true, secondRef: SAMPLE_CHANGE.branch },
      { "github.com": git.url, ...registry.origins },
      print,
    );
  } finally {
    await Promise.all([git.stop(), registry.stop()]);
  }
}

async function runOnNewStack(
  request: DemoRequest,
  origins: DemoOptions["origins"],
  print: (text: string) => void,
): Promise<void> {
  const startedAt = Date.now();
  const offline = origins !== undefined;
  print(styleText("bold", "A consumer Worker drives Linux sandboxes through Substrate, on this machine.\n"));
  const stack = await startStack({
    config: PACKAGE_CONFIG_PATH,
    origins,
    offline,
    workers: { consumer: CONSUMER },
  });
  try {
    const lines = [offline ? "Offline: local servers replace GitHub and npm." : "Online."];
    print(
      formatStepReport({ title: "Start workerd", passed: true, durationMs: Date.now() - startedAt, lines }),
    );
    await printStepReports(stack, request, print);
    print(styleText("bold", `\nEvery step passed, in ${formatDuration(Date.now() - startedAt)}.`));
  } finally {
    await stack.stop();
  }
}

async function printStepReports(
  stack: Stack,
  request: DemoRequest,
  print: (text: string) => void,
): Promise<void> {
  const response = await stack.fetchWorker("consumer", "/", {
    method: "POST",
    body: JSON.stringify(request),
  });
  if (!response.ok || !response.body)
    throw new Error(`The consumer Worker returned status ${response.status}.`);
  for await (const line of createInterface({ input: Readable.fromWeb(response.body) })) {
    if (line === END_MARKER) return;
    print(formatStepReport(JSON.parse(line)));
  }
  throw new Error(
    ["The demo did not finish.", ...stack.logs().filter((line) => !line.startsWith("{"))].join("\n"),
  );
}

function formatStepReport({ title, passed, durationMs, lines }: StepReport): string {
  const mark = passed ? styleText("green", "✓") : styleText("red", "✗");
  const details = lines.map((line) =>
    styleText("dim", `    ${escapeUnprintable(stripTerminalControls(line))}`),
  );
  return [
    `${mark} ${escapeUnprintable(title).padEnd(TITLE_COLUMNS)}${formatDuration(durationMs).padStart(8)}`,
    ...details,
  ].join("\n");
}
