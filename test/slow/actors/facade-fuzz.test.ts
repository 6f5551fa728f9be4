import * as fc from "fast-check";
import { expect, test } from "vitest";
import { CALLS, callWithField, isPlain, listFields } from "../../actors/proof/calls.ts";
import { forAll } from "../../support/for-all.ts";

const RUNS_PER_FIELD = 30;

/** The methods with no outcome type, which throw a refusal's message. */
const THROWING_METHODS = /^(admission|listSandboxes|denials|egressAudit|explainEgress|suggestProfiles|spend)/;

const anyValue = fc.oneof(
  fc.anything({
    maxDepth: 2,
    stringUnit: "binary",
    ...{ withBigInt: true, withDate: true, withMap: true, withSet: true, withTypedArray: true },
    ...{ withBoxedValues: true, withNullPrototype: true, withSparseArray: true },
  }),
  fc.constantFrom(
    null,
    undefined,
    "",
    " ",
    "..",
    "-x",
    "\0",
    "\ud800",
    "__proto__",
    -1,
    0.5,
    2 ** 53,
    Number.NaN,
  ),
);

/** Decided without the product's schemas. Some fields take bytes as well as text, and some may be left out. */
function isCertainlyInvalid(value, wellFormed) {
  if (value === undefined || value === null || value instanceof Uint8Array) return false;
  if (typeof value !== typeof wellFormed || Number.isNaN(value)) return true;
  return Array.isArray(wellFormed)
    ? !Array.isArray(value)
    : typeof value === "object" && !isPlain(wellFormed);
}

/** A rule about how fields fit together may name another field of the same recipe. */
function namesField(reason, field) {
  const named = reason.split(" ")[0];
  return [field, field.replace(/^input\.(?=recipe)/, "")].some(
    (alias) => `${named}.`.startsWith(`${alias}.`) || (/^recipe\b/.test(alias) && / needs /.test(reason)),
  );
}

test.for(Object.keys(CALLS).filter((method) => method !== "poolStatus"))(
  "%s refuses a bad value by its field, before it calls any actor",
  async (method) => {
    for (const [field, wellFormed] of listFields(CALLS[method])) {
      const assertProperty = async (value) => {
        const { result, error, refusal, actorCallCount } = await callWithField(method, field, value);
        if (THROWING_METHODS.test(method))
          expect(error?.refusal?.code ?? error, field).toBeOneOf([undefined, "invalid-input"]);
        else expect(result, `${field} ${error}`).toHaveProperty("ok");
        expect(refusal?.code, `${field}: ${refusal?.reason}`).not.toBe("internal");
        if (isCertainlyInvalid(value, wellFormed)) expect(refusal?.code, field).toBe("invalid-input");
        if (refusal?.code !== "invalid-input") return;
        expect(refusal.kind).toBe(
          field.startsWith("input.approval") ? "attestation-rejected" : "recipe-rejected",
        );
        expect(namesField(refusal.reason, field), `${field}: ${refusal.reason}`).toBe(true);
        expect(actorCallCount, field).toBe(0);
      };
      await forAll(fc.asyncProperty(anyValue, assertProperty), RUNS_PER_FIELD);
    }
  },
);
