import { execFile } from "node:child_process";
import { createHash, X509Certificate } from "node:crypto";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { saveNewAuthority } from "../../containers/network/authority.ts";
import { AUTHORITY_DIR, CA_BUNDLE, CA_CERTIFICATE } from "../../containers/paths.ts";
import type { Mount } from "./image.ts";
import { findProgram, SYSTEM_PATH } from "./programs.ts";

const execFileAsync = promisify(execFile);

/** Creates a Java key store of one trusted certificate, with the default password. `keytool` would take a second. */
function createJavaKeyStore(pem: string): Buffer {
  const encodeInteger = (value: number, bytes: number): Buffer =>
    Buffer.from(value.toString(16).padStart(2 * bytes, "0"), "hex");
  const encodeString = (value: string): Buffer =>
    Buffer.concat([encodeInteger(value.length, 2), Buffer.from(value)]);
  const { raw } = new X509Certificate(pem);
  const header = [0xfeedfeed, 2, 1].map((field) => encodeInteger(field, 4));
  const body = Buffer.concat([
    ...header,
    encodeInteger(2, 4),
    encodeString("substrate"),
    encodeInteger(Date.now(), 8),
    encodeString("X.509"),
    encodeInteger(raw.length, 4),
    raw,
  ]);
  const password = Buffer.from("changeit", "utf16le").swap16();
  return Buffer.concat([
    body,
    createHash("sha1").update(password).update("Mighty Aphrodite").update(body).digest(),
  ]);
}

/** Creates the CA and the stores that trust it, as the Dockerfile does for an image. Returns their mounts. */
export async function buildTrustStores(directory: string, usrLocal: string): Promise<Mount[]> {
  const authority = join(directory, "authority");
  const stores = join(directory, "certs");
  await saveNewAuthority(authority);
  const pem = await readFile(join(authority, "ca.crt"), "utf8");
  const files = {
    [CA_CERTIFICATE.replace("/usr/local", usrLocal)]: pem,
    [CA_BUNDLE.replace(dirname(CA_BUNDLE), stores)]: pem,
    [join(stores, "java/cacerts")]: createJavaKeyStore(pem),
  };
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, content);
  }
  const certutil = findProgram("certutil", SYSTEM_PATH);
  if (certutil) {
    await mkdir(join(authority, "nssdb"));
    await execFileAsync(certutil, ["-A", "-d", "sql:nssdb", "-n", "substrate", "-t", "C,,", "-i", "ca.crt"], {
      cwd: authority,
    });
  }
  // The sandbox's root may map to another host user. The mode of the stack's directory excludes all other users.
  await execFileAsync("chmod", ["-R", "a+rX", authority, stores, join(usrLocal, "share")]);
  return [
    { source: authority, target: AUTHORITY_DIR },
    { source: stores, target: dirname(CA_BUNDLE) },
  ];
}
