import { LIMITS } from "../../contract/index.ts";
import { parseSimpleCommands, type SimpleCommand } from "./lexer.ts";

/** The maximum nesting of `sh -c`, `eval`, backticks and here-documents that is parsed. */
export const MAX_NESTING_DEPTH = 8;
export const TOO_DEEP = "too deep";

export type Tool = {
  actions: RegExp;
  /** Options whose value is the next word, and subcommands that precede the action. */
  valueOptions?: RegExp;
  subcommands?: RegExp;
};

/** `options` has each value after an `=`, however it was given. `operands` are the other words after the action. */
export type ToolCall<T> = {
  tool: T;
  subcommands: string[];
  action: string;
  options: string[];
  operands: string[];
};

const SHELLS = /^(?:(?:ba|da|z|k|a)?sh|su)$/;
const COMMAND_PREFIX = /^(?:[A-Za-z_]\w*\+?=|(?:[!{]|if|then|elif|else|while|until|do)$)/;
/** Programs that run some later word as a command. */
const WRAPPERS =
  /^(?:env|sudo|doas|exec|command|builtin|time|timeout|nohup|nice|ionice|setsid|stdbuf|flock|chronic|xargs|find|watch|parallel|retry|coproc|function|foreach|submodule|npx|pnpx|bunx|bun|corepack|dotenv|cross-env|direnv|mise|uv|x|dlx|run)$/;

function getProgramName(word: string): string {
  return word.slice(word.lastIndexOf("/") + 1).replace(/@[^@]*$/, "");
}

/** Returns the index in `words` of the tool's action. */
function findActionIndex(
  { valueOptions, subcommands }: Tool,
  words: readonly string[],
  from: number,
): number {
  let index = from;
  for (let word = words[index]; word !== undefined; word = words[index]) {
    if (valueOptions?.test(word)) index += 2;
    else if (word.startsWith("-") || subcommands?.test(word)) index += 1;
    else break;
  }
  return index;
}

/** Returns what a command prints, assuming that it behaves like `echo`. */
function getEchoedText(words: readonly string[]): string {
  const program = words.findIndex((word) => !COMMAND_PREFIX.test(word));
  const text = words.slice(program + 1).join(" ");
  return text.replace(/^-[neE]+ /, "");
}

/** Returns the scripts that a shell is given: by `-c`, or else on its standard input. */
function getShellScripts(
  { inputs, piped }: SimpleCommand,
  args: readonly string[],
  stdin: () => string,
): string[] {
  const flag = args.findIndex((word) => /^-[a-z]+$/.test(word) && word.includes("c"));
  if (flag !== -1)
    return args
      .slice(flag + 1)
      .filter((word) => !word.startsWith("-"))
      .slice(0, 1);
  return [...inputs, ...(piped ? [...piped.inputs, getEchoedText(piped.words)] : [stdin()])];
}

function parseToolCall<T extends Tool>(tool: T, args: readonly string[], actionIndex: number): ToolCall<T> {
  const call: ToolCall<T> = {
    tool,
    subcommands: [],
    action: args[actionIndex] ?? "",
    options: [],
    operands: [],
  };
  let optionsEnded = false;
  for (let index = 0; index < args.length; index++) {
    const word = args[index] ?? "";
    if (word === "--") optionsEnded = true;
    else if (!optionsEnded && tool.valueOptions?.test(word))
      call.options.push(`${word}=${args[++index] ?? ""}`);
    else if (!optionsEnded && word.startsWith("-")) call.options.push(word);
    else if (index !== actionIndex) (index < actionIndex ? call.subcommands : call.operands).push(word);
  }
  return call;
}

/** Returns the tool call that `command` makes, or the scripts that it passes to a shell. */
function parseCommand<T extends Tool>(
  tools: ReadonlyMap<string, T>,
  command: SimpleCommand,
  stdin: () => string,
): ToolCall<T> | string[] {
  const { words } = command;
  let wrapped = false;
  for (let index = 0; index < words.length; index++) {
    const word = words[index] ?? "";
    if (COMMAND_PREFIX.test(word)) continue;
    const program = getProgramName(word);
    if (program === "eval") return [words.slice(index + 1).join(" ")];
    if (SHELLS.test(program)) return getShellScripts(command, words.slice(index + 1), stdin);
    const tool = tools.get(program);
    if (tool) {
      const action = findActionIndex(tool, words, index + 1);
      if (tool.actions.test(words[action] ?? ""))
        return parseToolCall(tool, words.slice(index + 1), action - index - 1);
      // The action may itself run something, as in `pnpm exec wrangler deploy`.
      index = action - 1;
    } else if (WRAPPERS.test(program)) wrapped = true;
    else if (!wrapped) break;
  }
  return [];
}

/** Standard input can exceed `LIMITS.commandChars`. It is split into chunks of that length, at a line end if possible. */
function* splitScript(script: string): Generator<string> {
  for (let rest = script; rest;) {
    const window = rest.slice(0, LIMITS.commandChars);
    const chunk = window === rest ? window : window.slice(0, window.lastIndexOf("\n") + 1 || undefined);
    yield chunk;
    rest = rest.slice(chunk.length);
  }
}

/**
 * Yields the calls of the actions of `tools` in the text of `command`, in linear time. It expands
 * nothing. It yields `TOO_DEEP` for a script nested past `MAX_NESTING_DEPTH`, which it does not parse.
 */
export function* findToolCalls<T extends Tool>(
  tools: ReadonlyMap<string, T>,
  command: string,
  stdin: string | Uint8Array = "",
): Generator<ToolCall<T> | typeof TOO_DEEP> {
  let unreadStdin = stdin;
  const readStdin = (): string => {
    const text = Buffer.from(unreadStdin).toString();
    unreadStdin = "";
    return text;
  };
  function* findCallsInScript(script: string, depth: number): Generator<ToolCall<T> | typeof TOO_DEEP> {
    if (depth > MAX_NESTING_DEPTH) return yield TOO_DEEP;
    for (const chunk of splitScript(script)) {
      for (const simple of parseSimpleCommands(chunk)) {
        const found = parseCommand(tools, simple, readStdin);
        if (!Array.isArray(found)) yield found;
        else for (const inner of found) yield* findCallsInScript(inner, depth + 1);
      }
    }
  }
  yield* findCallsInScript(command, 0);
}
