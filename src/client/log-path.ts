import * as v from "valibot";
import { logPathSchema } from "../contract/schemas.ts";

const PREFIX_CHARS = 100;

/** 64-bit FNV-1a. Keys that collide only share a log. */
function hashFnv1a(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text))
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(16).padStart(16, "0");
}

/** The default `logPath`: the key with `.log` added or, where that is no valid path, a name made from the key. */
export function logPathOf(idempotencyKey: string): string {
  const literalPath = `${idempotencyKey}.log`;
  if (v.is(logPathSchema, literalPath)) return literalPath;
  const key = String(idempotencyKey);
  return `${key.slice(0, PREFIX_CHARS).replace(/\W+/g, "-")}-${hashFnv1a(key)}.log`;
}
