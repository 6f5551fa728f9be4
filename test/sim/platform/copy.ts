import { Request } from "../fakes/web.ts";

/** What crosses between actors. It is `structuredClone`, but quicker for plain data. */
export function copy(value) {
  if (value === null || (typeof value !== "object" && typeof value !== "function")) return value;
  if (Array.isArray(value)) return value.map(copy);
  if (value.constructor !== Object) return value instanceof Request ? value : structuredClone(value);
  const copied = { ...value };
  for (const name in copied) copied[name] = copy(copied[name]);
  return copied;
}
