import type { ModelInfo } from "./price-list.ts";

const RELEASE_WORDS = ["latest", "preview"];
/** Neither a date, a minor version, nor a size such as `20b`. */
const MAJOR_VERSION = /(?<![\d.])\d{1,2}(?![\db])/;

const getBaseName = (model: string): string => model.slice(model.lastIndexOf("/") + 1).toLowerCase();
const splitWords = (model: string): string[] =>
  (getBaseName(model).match(/[a-z]+/g) ?? []).filter((word) => !RELEASE_WORDS.includes(word));
const getMajorVersion = ({ id }: ModelInfo): number => Number(MAJOR_VERSION.exec(getBaseName(id))?.[0] ?? 0);

function filterNewest(models: readonly ModelInfo[]): ModelInfo[] {
  const newest = Math.max(...models.map(getMajorVersion));
  return models.filter((model) => getMajorVersion(model) === newest);
}

/**
 * Returns the newest major version of each family in `name`: `claude-opus-6` is a `claude` of the family
 * `opus`. If `name` has no known family, returns the newest of all models that share its first word.
 */
export function findNewestInFamily(name: string, listed: readonly ModelInfo[]): ModelInfo[] {
  const [brand, ...families] = splitWords(name);
  // A colon marks a fine-tuned or free variant, whose price is not representative of its family.
  const sameBrand = listed.filter(
    ({ id, deprecated }) => !deprecated && !id.includes(":") && splitWords(id)[0] === brand,
  );
  const familyModels = [...new Set(families)].flatMap((family) =>
    filterNewest(sameBrand.filter(({ id }) => splitWords(id).includes(family))),
  );
  return familyModels.length > 0 ? familyModels : filterNewest(sameBrand);
}
