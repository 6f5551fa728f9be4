import "reflect-metadata";
import { KeyObject, type webcrypto } from "node:crypto";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { createSecureContext, type SecureContext } from "node:tls";
import * as x509 from "@peculiar/x509";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;
const ROOT_VALIDITY_DAYS = 20 * 365;
const HOST_VALIDITY_DAYS = 300;
const MAX_CACHED_HOSTS = 256;

/** A certificate authority that only sandboxes trust. */
export interface Authority {
  pem: string;
  getSecureContext(host: string): Promise<SecureContext>;
}

type Root = { certificate: x509.X509Certificate; privateKey: webcrypto.CryptoKey };

function generateKeys(): Promise<webcrypto.CryptoKeyPair> {
  return crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
}

function getValidityOptions(days: number): {
  signingAlgorithm: typeof ALGORITHM;
  notBefore: Date;
  notAfter: Date;
} {
  return {
    signingAlgorithm: ALGORITHM,
    notBefore: new Date(Date.now() - DAY_MS),
    notAfter: new Date(Date.now() + days * DAY_MS),
  };
}

async function generateRoot(): Promise<Root> {
  const keys = await generateKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    ...getValidityOptions(ROOT_VALIDITY_DAYS),
    name: "CN=Substrate sandbox CA",
    keys,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return { certificate, privateKey: keys.privateKey };
}

async function createAuthorityFromRoot({ certificate: root, privateKey }: Root): Promise<Authority> {
  const hostKeys = await generateKeys();
  const key = KeyObject.from(hostKeys.privateKey).export({ type: "pkcs8", format: "pem" });
  const issueCertificate = async (host: string): Promise<SecureContext> => {
    const certificate = await x509.X509CertificateGenerator.create({
      ...getValidityOptions(HOST_VALIDITY_DAYS),
      subject: "O=Substrate sandbox",
      issuer: root.subject,
      publicKey: hostKeys.publicKey,
      signingKey: privateKey,
      extensions: [
        new x509.SubjectAlternativeNameExtension([{ type: "dns", value: host }]),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        await x509.AuthorityKeyIdentifierExtension.create(root.publicKey),
      ],
    });
    return createSecureContext({ key, cert: certificate.toString("pem") });
  };

  const contextsByHost = new Map<string, Promise<SecureContext>>();
  return {
    pem: `${root.toString("pem")}\n`,
    getSecureContext(host: string): Promise<SecureContext> {
      if (contextsByHost.size >= MAX_CACHED_HOSTS) contextsByHost.clear();
      return contextsByHost.getOrInsertComputed(host, issueCertificate);
    },
  };
}

/** Creates an in-memory authority, for the lifetime of this process. */
export async function createAuthority(): Promise<Authority> {
  return createAuthorityFromRoot(await generateRoot());
}

/** Writes `ca.crt` and `ca.key`. */
export async function saveNewAuthority(directory: string): Promise<void> {
  const { certificate, privateKey } = await generateRoot();
  await mkdir(directory, { recursive: true });
  await writeFile(`${directory}/ca.crt`, `${certificate.toString("pem")}\n`);
  await writeFile(`${directory}/ca.key`, Buffer.from(await crypto.subtle.exportKey("pkcs8", privateKey)));
}

export async function openAuthority(directory: string): Promise<Authority> {
  const [pem, key] = await Promise.all([
    readFile(`${directory}/ca.crt`, "utf8"),
    readFile(`${directory}/ca.key`),
  ]);
  const privateKey = await crypto.subtle.importKey("pkcs8", key, ALGORITHM, false, ["sign"]);
  return createAuthorityFromRoot({ certificate: new x509.X509Certificate(pem), privateKey });
}
