import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PROGRAMS_DIR } from "../../containers/paths.ts";
import { bundleProgram } from "../../local/bundle.ts";
import { resolvePackagePath } from "../../local/paths.ts";
import { hasImage, runBuildah, runProgram, withContainer } from "./buildah.ts";

const dockerfile = readFileSync(resolvePackagePath("containers/Dockerfile"), "utf8");
const getPinnedImage = (name) => new RegExp(`^ARG ${name}=(.*)$`, "m").exec(dockerfile)[1];
const PINNED = { BASE_IMAGE: getPinnedImage("BASE_IMAGE"), SHIM_IMAGE: getPinnedImage("SHIM_IMAGE") };
const [, SUITE] = /-(\w+)-slim$/.exec(PINNED.BASE_IMAGE);

/** Returns the Dockerfile's pinned base images, or locally built substitutes if no registry is reachable. */
export async function resolveBaseImages() {
  try {
    for (const image of Object.values(PINNED)) runBuildah("pull", "--policy=missing", "--retry=0", image);
    return PINNED;
  } catch (error) {
    if (process.env.REQUIRE_PINNED_IMAGES) throw error;
    console.warn(
      "No registry is reachable. Building on debootstrap, with the local shim instead of Cloudflare's.",
    );
    return { BASE_IMAGE: buildDebianImage(), SHIM_IMAGE: await buildShimImage() };
  }
}

function buildFromScratch(name, populateRoot) {
  withContainer("scratch", (container) => {
    populateRoot(runBuildah("mount", container));
    runBuildah(
      "config",
      "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
      container,
    );
    runBuildah("commit", "--quiet", "--timestamp=0", container, name);
  });
  return name;
}

function buildDebianImage() {
  const name = `localhost/node:${process.versions.node}-${SUITE}`;
  if (hasImage(name)) return name;
  return buildFromScratch(name, (root) => {
    runProgram("debootstrap", "--variant=minbase", "--include=libatomic1", SUITE, root);
    rmSync(join(root, "var/cache/apt"), { recursive: true });
    writeFileSync(join(root, "etc/dpkg/dpkg.cfg.d/quick"), "force-unsafe-io\n");
    for (const path of ["bin/node", "bin/npm", "bin/npx", "include/node", "lib/node_modules/npm"])
      cpSync(join(process.execPath, "../..", path), join(root, "usr/local", path), {
        recursive: true,
        verbatimSymlinks: true,
      });
  });
}

async function buildShimImage() {
  const code = await bundleProgram(resolvePackagePath("local/shim/main.ts"));
  return buildFromScratch("localhost/shim:local", (root) => {
    mkdirSync(join(root, "usr/local/bin"), { recursive: true });
    writeFileSync(join(root, "usr/local/bin/sandbox-shim"), `#!${PROGRAMS_DIR}/node\n${code}`);
  });
}
