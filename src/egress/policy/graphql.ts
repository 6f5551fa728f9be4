import { parse } from "graphql/language/parser.js";
import { EGRESS_LIMITS } from "../limits.ts";

const PARSER_LIMITS = { maxLexicalTokens: EGRESS_LIMITS.queryTokens, maxComments: EGRESS_LIMITS.queryTokens };

/** Whether every definition in `document` is a query or a fragment. False if parsing it overflows the stack. */
export function hasOnlyQueries(document: string): boolean {
  // Parsers differ on where a block string with this escape ends.
  if (document.includes('\\"""')) return false;
  try {
    return parse(document, { ...PARSER_LIMITS, noLocation: true }).definitions.every((definition) =>
      definition.kind === "OperationDefinition"
        ? definition.operation === "query"
        : definition.kind === "FragmentDefinition",
    );
  } catch {
    return false;
  }
}
