import type { GenericSchema } from "valibot";

// In its own module, so that the client's declarations do not include the schema builders.

/** Parses any value to a `T`. */
export type Schema<T> = GenericSchema<unknown, T>;
