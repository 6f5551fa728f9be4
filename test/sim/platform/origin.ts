import { hash } from "node:crypto";
import { Response } from "../fakes/web.ts";

const encodePacket = (line) => `${(line.length + 5).toString(16).padStart(4, "0")}${line}\n`;

/** The repository that recipes name, whose branches move. */
export class Origin {
  heads = {};
  #pushes = 0;

  constructor() {
    for (const branch of ["main", "next"]) this.push(branch);
  }

  push(branch) {
    this.heads[branch] = hash("sha1", String(this.#pushes++));
  }

  resolveBranch(ref) {
    return ref?.replace("refs/heads/", "") || "main";
  }

  /** Responds to git's `ls-refs`. */
  listRefs() {
    const branches = Object.entries(this.heads).map(([name, commit]) => `${commit} refs/heads/${name}`);
    const lines = [`${this.heads.main} HEAD symref-target:refs/heads/main`, ...branches];
    const body = `${lines.map(encodePacket).join("")}0000`;
    return new Response(body, { headers: new Map([["content-length", String(body.length)]]) });
  }
}

/** The workspace that a recipe names, however it is aliased. */
export const getWorkspaceId = (world, recipe) =>
  recipe?.repo ? world.origin.resolveBranch(recipe.repo.ref) : "";
