import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { resolvePackagePath } from "../local/paths.ts";

/** The text of each fenced block of a Markdown page, given by its path in the package, or of those in one language. */
export async function readCodeBlocks(page: string, language = "\\w+"): Promise<string[]> {
  const markdown = await readFile(resolvePackagePath(page), "utf8");
  return [...markdown.matchAll(new RegExp(`^\`{3}${language}\n(.*?)^\`{3}$`, "gms"))].map(
    ([, code = ""]) => code,
  );
}

/** Writes out the blocks whose first line is a comment that names a file. Returns those names. */
export async function writeDocFiles(page: string, directory: string): Promise<string[]> {
  const names: string[] = [];
  for (const code of await readCodeBlocks(page)) {
    const [, name] = /^(?:\/\/|#) (\S+\.\w+)\n/.exec(code) ?? [];
    if (!name) continue;
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeFile(join(directory, name), code);
    names.push(name);
  }
  return names;
}
