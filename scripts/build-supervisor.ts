// Bundles the supervisor to where the images' Dockerfile copies it from.
import { mkdir, writeFile } from "node:fs/promises";
import { bundleContainerPrograms } from "../local/bundle.ts";
import { resolvePackagePath } from "../local/paths.ts";

await mkdir(resolvePackagePath("containers/dist"), { recursive: true });
for (const [name, code] of await bundleContainerPrograms())
  await writeFile(resolvePackagePath("containers/dist", name), code);
