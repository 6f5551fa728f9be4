/** A command's words with quotes removed, and the text of its here-documents and here-strings. */
type Call = { words: string[]; inputs: string[] };

export type SimpleCommand = Call & { piped: Call | undefined };

/** The script itself, or a `$(…)`, `(…)` or `${…}` part of it. */
type Scope = {
  closer: "" | ")" | "}";
  command: SimpleCommand;
  word: string | undefined;
  quoted: boolean;
  /** The operator that the next word belongs to, and where that word's text starts. */
  redirect: { operator: string; offset: number } | undefined;
  /** Inside a `case`, a `)` only ends a pattern. */
  openCases: number;
};

type HereDocument = { delimiter: string; expands: boolean; stripsTabs: boolean; command: SimpleCommand };

const PLAIN = /[^ \t\r\n'"\\$`;&|()<>]+/y;
const QUOTED = /[^"\\$`]+/y;
const BRACED = /[^}'"\\$`]+/y;
const REDIRECT = /<<<|<<-?|&>>?|[<>][>&|]?/y;
const ANSI_QUOTED = /[^'\\]+|\\./sy;
const ANSI_ESCAPES: Record<string, string> = { "\\n": "\n", "\\t": "\t" };
const BACKTICKED = /[^`\\]+|\\./sy;

/** These bound memory and time. A script that exceeds one is parsed less exactly. */
const MAX_SCOPES = 1000;
const MAX_BUFFERED_COMMANDS = 1000;
const MAX_NESTED_DOCUMENTS = 4;

function createCommand(piped?: Call): SimpleCommand {
  return { words: [], inputs: [], piped };
}

function createScope(closer: Scope["closer"], piped?: Call): Scope {
  const word = closer === "}" ? "" : undefined;
  return { closer, command: createCommand(piped), word, quoted: false, redirect: undefined, openCases: 0 };
}

/** Maps each line, without its leading tabs and trailing CR, to the offset of its last occurrence. */
function indexLastLineOffsets(text: string): Map<string, number> {
  const offsets = new Map<string, number>();
  let offset = 0;
  for (const line of text.split("\n")) {
    offsets.set(line.replace(/^\t+|\r$/g, ""), offset);
    offset += line.length + 1;
  }
  return offsets;
}

/** Splits a bash script into its simple commands, in linear time and without expanding anything. */
class Lexer {
  /** A line ends in CR LF outside any quotation or here-document. */
  hasCrLf = false;
  readonly #text: string;
  /** Above 0, the text is that of a here-document, and is read as one quoted word. */
  readonly #depth: number;
  readonly #completedCommands: SimpleCommand[] = [];
  readonly #outerScopes: Scope[] = [];
  readonly #pendingDocuments: HereDocument[] = [];
  #scope: Scope;
  #lineOffsets: Map<string, number> | undefined;
  #offset = 0;

  constructor(text: string, depth = 0) {
    this.#text = text;
    this.#depth = depth;
    this.#scope = { ...createScope(""), quoted: depth > 0 };
  }

  /** A command is buffered until its line's here-documents have been read. Returns a here-document's word. */
  *readCommands(): Generator<SimpleCommand, string> {
    while (this.#offset < this.#text.length) {
      if (this.#readToken() === "\n" && this.#pendingDocuments.length > 0) yield* this.#readHereDocuments();
      if (this.#completedCommands.length > (this.#pendingDocuments.length > 0 ? MAX_BUFFERED_COMMANDS : 0))
        yield* this.#completedCommands.splice(0);
    }
    while (this.#outerScopes.length > 0) this.#popScope();
    if (this.#depth === 0) this.#endCommand();
    yield* this.#completedCommands;
    return this.#scope.word ?? "";
  }

  get #inDocument(): boolean {
    return this.#depth > 0 && this.#outerScopes.length === 0;
  }

  /** Returns the special character that it read, if it read one. */
  #readToken(): string | undefined {
    const { word, quoted, closer } = this.#scope;
    if (this.#text[this.#offset] === "#" && word === undefined && !quoted) this.#takeUntil("\n", 0);
    const run = this.#match(quoted ? QUOTED : closer === "}" ? BRACED : PLAIN);
    if (run) return void this.#append(run);
    const redirect = this.#match(REDIRECT);
    if (redirect) return void this.#startRedirect(redirect);
    const char = this.#text.charAt(this.#offset++);
    if (char === "\n" && this.#text[this.#offset - 2] === "\r") this.hasCrLf = true;
    this.#readSpecial(char);
    return char;
  }

  #readSpecial(char: string): void {
    if (char === "\\") this.#readEscape();
    else if (char === "$") this.#readDollar();
    else if (char === "`") this.#readBackticks();
    else if (char === "'") this.#append(this.#takeUntil("'", 1));
    else if (char === '"') this.#readQuote();
    else if (char === "(") this.#openParenthesis();
    else if (char === ")") this.#closeParenthesis();
    else if (char === "}") this.#popScope();
    else if (char === "|") this.#endCommand(!this.#skip("|"));
    else if (";&\n".includes(char)) this.#endCommand();
    else this.#endWord();
  }

  #readQuote(): void {
    if (!this.#inDocument) this.#scope.quoted = !this.#scope.quoted;
    this.#append(this.#inDocument ? '"' : "");
  }

  #readEscape(): void {
    const { quoted } = this.#scope;
    if (this.#text.startsWith("\r\n", this.#offset)) {
      this.hasCrLf ||= !quoted;
      this.#offset++;
    }
    const char = this.#text.charAt(this.#offset++);
    const keepsBackslash = quoted && !(this.#inDocument ? "$`\\" : '$`\\"').includes(char);
    if (char !== "\n") this.#append(keepsBackslash ? `\\${char}` : char);
  }

  /** An expansion is represented in the word by a `$`. */
  #readDollar(): void {
    const { quoted } = this.#scope;
    if (!quoted && this.#skip("'"))
      this.#append(this.#readUnescaped(ANSI_QUOTED, (pair) => ANSI_ESCAPES[pair] ?? pair.charAt(1)));
    else if (quoted || this.#text[this.#offset] !== '"') {
      this.#append("$");
      if (this.#skip("(")) this.#pushScope(createScope(")"));
      else if (this.#skip("{")) this.#pushScope(createScope("}"));
      else this.#skip("$");
    }
  }

  /** Bash finds the closing backtick first, and only then reads the script. */
  #readBackticks(): void {
    const escapable = this.#scope.quoted && !this.#inDocument ? '$`\\"' : "$`\\";
    const script = this.#readUnescaped(BACKTICKED, (pair) =>
      escapable.includes(pair.charAt(1)) ? pair.charAt(1) : pair,
    );
    this.#append("$");
    this.#completedCommands.push({ ...createCommand(), words: ["eval", script] });
  }

  #startRedirect(operator: string): void {
    if (/^\d+$/.test(this.#scope.word ?? "")) this.#scope.word = undefined;
    this.#endWord();
    this.#scope.redirect = { operator, offset: this.#offset };
  }

  /** Unless it is a `<(…)`, a new command follows it: a function's body, or a case's. */
  #openParenthesis(): void {
    const scope = this.#scope;
    if (scope.redirect) {
      scope.redirect = undefined;
      this.#pushScope(createScope(")"));
    } else {
      this.#endCommand();
      this.#pushScope(createScope(")", scope.command.piped));
      scope.command.piped = undefined;
    }
  }

  #closeParenthesis(): void {
    this.#endCommand();
    if (this.#scope.openCases === 0) this.#popScope();
  }

  #pushScope(scope: Scope): void {
    if (this.#outerScopes.length < MAX_SCOPES) this.#outerScopes.push(this.#scope);
    this.#scope = scope;
  }

  #popScope(): void {
    if (this.#scope.closer !== "}") this.#endCommand();
    this.#scope = this.#outerScopes.pop() ?? this.#scope;
  }

  #append(text: string): void {
    this.#scope.word = (this.#scope.word ?? "") + text;
  }

  #endWord(): void {
    const scope = this.#scope;
    const { word, redirect, command } = scope;
    if (word === undefined) return;
    if (!redirect) {
      if (word === "in" && command.words.at(-2) === "case") scope.openCases++;
      if (word === "esac" && command.words.length === 0 && scope.openCases > 0) scope.openCases--;
      command.words.push(word);
    } else if (redirect.operator === "<<<") command.inputs.push(word);
    else if (redirect.operator.startsWith("<<")) {
      const expands = !/['"\\]/.test(this.#text.slice(redirect.offset, this.#offset));
      this.#pendingDocuments.push({
        delimiter: word,
        expands,
        stripsTabs: redirect.operator === "<<-",
        command,
      });
    }
    scope.word = undefined;
    scope.redirect = undefined;
  }

  /** A pipe connects to the next command that has words. */
  #endCommand(pipes = false): void {
    this.#endWord();
    const { command } = this.#scope;
    const { words, inputs, piped } = command;
    if (words.length > 0) this.#completedCommands.push(command);
    this.#scope.command = createCommand(pipes ? { words, inputs } : words.length > 0 ? undefined : piped);
    this.#scope.redirect = undefined;
  }

  /** A `<<` that no line closes may be a shift in arithmetic, so what follows it is read as a script. */
  *#readHereDocuments(): Generator<SimpleCommand> {
    this.#lineOffsets ??= indexLastLineOffsets(this.#text);
    for (const { delimiter, expands, stripsTabs, command } of this.#pendingDocuments.splice(0)) {
      if ((this.#lineOffsets.get(delimiter) ?? -1) < this.#offset) continue;
      const lines: string[] = [];
      while (this.#offset < this.#text.length) {
        const line = this.#takeUntil("\n", 1);
        const stripped = stripsTabs ? line.replace(/^\t+/, "") : line;
        if (stripped === delimiter || stripped === `${delimiter}\r`) break;
        lines.push(stripped);
      }
      const body = lines.join("\n");
      const isRead = expands && this.#depth < MAX_NESTED_DOCUMENTS;
      command.inputs.push(isRead ? yield* new Lexer(body, this.#depth + 1).readCommands() : body);
    }
  }

  /** Reads a quotation and its closing character. `decodeEscape` gets each backslash with the character after it. */
  #readUnescaped(pattern: RegExp, decodeEscape: (pair: string) => string): string {
    let text = "";
    for (let part = this.#match(pattern); part; part = this.#match(pattern))
      text += part.startsWith("\\") ? decodeEscape(part) : part;
    this.#offset++;
    return text;
  }

  #skip(char: string): boolean {
    const isNext = this.#text[this.#offset] === char;
    if (isNext) this.#offset++;
    return isNext;
  }

  #match(pattern: RegExp): string {
    pattern.lastIndex = this.#offset;
    const found = pattern.exec(this.#text)?.[0] ?? "";
    this.#offset += found.length;
    return found;
  }

  #takeUntil(end: string, skip: number): string {
    const found = this.#text.indexOf(end, this.#offset);
    const stop = found === -1 ? this.#text.length : found;
    const taken = this.#text.slice(this.#offset, stop);
    this.#offset = stop + skip;
    return taken;
  }
}

/** One at a time, since all of a long script's commands would not fit in a Worker's memory. */
export function parseSimpleCommands(script: string): Iterable<SimpleCommand> {
  return new Lexer(script).readCommands();
}

/** Bash treats the CR of such a line end as part of the line's last word. */
export function hasCrLfLineEnds(script: string): boolean {
  if (!script.includes("\r\n")) return false;
  const lexer = new Lexer(script);
  return lexer.readCommands().some(() => lexer.hasCrLf) || lexer.hasCrLf;
}
