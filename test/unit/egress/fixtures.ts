import { defaultUrl } from "registry-url";
import { SECRET_NAMES } from "../../../src/egress/policy/credentials.ts";

export const NPM_HOST = new URL(defaultUrl).host;
export const ACCOUNT = "0123456789abcdef0123456789abcdef";

/** Each secret holds `$&`, which a careless `replace` would expand. */
export const SECRETS = Object.fromEntries(
  SECRET_NAMES.filter((name) => name !== "GITHUB_APP_PRIVATE_KEY").map((name, index) => [
    name,
    `planted-${index}-$&-x9`,
  ]),
);
const { GITHUB_PUBLIC_TOKEN, ...sentUnchecked } = SECRETS;
export const ENV = {
  ...sentUnchecked,
  CLOUDFLARE_ACCOUNT_ID: ACCOUNT,
  APT_MIRROR: "https://apt.example.com/debian",
};
/** With this the gateway queries GitHub's API for repositories, so only an offline stack may send with it. */
export const FULL_ENV = { ...ENV, GITHUB_PUBLIC_TOKEN };

export const createRecipe = (extra = {}) => ({ version: 1, repo: { owner: "Acme", name: "app" }, ...extra });
