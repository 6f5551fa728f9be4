import * as v from "valibot";
import { createObjectSchema } from "../../contract/fields.ts";
import type { Schema } from "../../contract/schema-type.ts";
import { parseField } from "../../contract/schemas.ts";

// Shared validation for a deployer's declarations.

const NAME_MESSAGE = "must be at most 63 lower-case letters, digits and hyphens, and start with a letter";
export const declaredNameSchema: Schema<string> = v.pipe(
  v.string(NAME_MESSAGE),
  v.regex(/^[a-z][a-z\d-]{0,62}$/, NAME_MESSAGE),
);

/** Returns the schema of an object that has no field outside `entries`. */
export function strictFields<const Entries extends v.ObjectEntries>(
  entries: Entries,
): ReturnType<typeof createObjectSchema<Entries>> {
  return createObjectSchema(entries, {
    unknownFieldMessage: `is not a field; there are ${Object.keys(entries).join(", ")}`,
  });
}

/** Throws an error that names the subject and the field at fault. */
export function requireValid<T>(subject: string, schema: Schema<T>, input: unknown): T {
  const checked = parseField("", schema, input);
  if (!checked.ok) throw new Error(`${subject}: ${checked.reason.slice(1)}`);
  return checked.value;
}
