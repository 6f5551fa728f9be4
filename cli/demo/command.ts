import { Command } from "commander";

export function createDemoCommand(): Command {
  return new Command("demo")
    .description("watch a consumer Worker check out, install, test, checkpoint and fork, all offline")
    .option("--repo <OWNER/NAME>", "use a repository on GitHub, and the real npm registry")
    .action(async (flags: { repo?: string }) => (await import("./demo.ts")).runDemo(flags));
}
