import * as v from "valibot";
import type { Schema } from "../contract/schema-type.ts";
import { parseField } from "../contract/schemas.ts";

/** A setting arrives as text or, from `vars`, as JSON. Blank text counts as unset. */
export function setting<T>(schema: Schema<T>, fallback?: unknown): Schema<T> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (typeof value === "string" ? value.trim() || undefined : value) ?? fallback),
    schema,
  );
}

export function numberSetting(min: number, max: number): Schema<number> {
  const message = `must be a number from ${min} to ${max}`;
  return v.pipe(
    v.union([v.number(), v.pipe(v.string(), v.decimal(message), v.transform(Number))], message),
    v.minValue(min, message),
    v.maxValue(max, message),
  );
}

export function jsonSetting<T>(schema: Schema<T>): Schema<T> {
  const fromText = v.pipe(v.string(), v.parseJson(undefined, "must be valid JSON"), schema);
  return v.lazy((value) => (typeof value === "string" ? fromText : schema));
}

export type SettingValues<Schemas> = {
  [Name in keyof Schemas]: Schemas[Name] extends Schema<infer T> ? T : never;
};

/** An invalid setting is named in `problems` and reads as its default, or as undefined if it has none. */
export function parseSettings<Schemas extends Record<string, Schema<unknown>>>(
  env: object,
  schemas: Schemas,
): { values: SettingValues<Schemas>; problems: string[] } {
  const problems: string[] = [];
  const entries = Object.entries(schemas).map(([name, schema]) => {
    const parsed = parseField(name, schema, Reflect.get(env, name));
    if (parsed.ok) return [name, parsed.value];
    problems.push(parsed.reason);
    const fallback = parseField(name, schema, undefined);
    return [name, fallback.ok ? fallback.value : undefined];
  });
  return { values: Object.fromEntries(entries), problems };
}

/** Parses once for each `env` object. */
export function memoizeByEnv<T>(read: (env: object) => T): (env: object) => T {
  const cache = new WeakMap<object, T>();
  return (env) => {
    const value = cache.get(env) ?? read(env);
    cache.set(env, value);
    return value;
  };
}
