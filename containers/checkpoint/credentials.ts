import type { Entry } from "./entry.ts";
import type { Path } from "./tree-path.ts";

/** Where tools keep tokens and keys, relative to a home directory. A directory is omitted whole. */
const HOME_CREDENTIALS = [
  ...[".npmrc", ".yarnrc.yml", ".config/pnpm/rc", ".config/pnpm/auth.ini", ".bunfig.toml"],
  ...[".pypirc", ".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".local/share/python_keyring"],
  ...[".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"],
  ...[".bundle/config", ".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties"],
  ...[".composer/auth.json", ".config/composer/auth.json"],
  ...[
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
    ".config/glab-cli/config.yml",
  ],
  ...[".gnupg/private-keys-v1.d", ".pgpass", ".my.cnf"],
  ...[".docker/config.json", ".config/containers/auth.json", ".kube/config", ".vault-token"],
  ...[".aws/credentials", ".aws/sso/cache", ".aws/cli/cache", ".azure", ".config/gcloud"],
  ...[".wrangler/config", ".config/.wrangler/config", ".terraform.d/credentials.tfrc.json"],
  ...[
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".local/share/opencode/auth.json",
  ],
  ...[".cache/huggingface/token", ".cache/huggingface/stored_tokens"],
];
const SYSTEM_CREDENTIALS = [
  ...["etc/npmrc", "usr/local/etc/npmrc", "root/.local/etc/npmrc", "home/user/.local/etc/npmrc"],
  ...["etc/apt/auth.conf", "etc/apt/auth.conf.d"],
];
const SSH_PRIVATE_KEY = String.raw`\.ssh/(id_[^/.]+|[^/]+\.(pem|key))`;

const joinAlternatives = (paths: string[]): string => paths.map((path) => RegExp.escape(path)).join("|");
const CREDENTIAL_PATH = new RegExp(
  `^((root|home/[^/]+)/(${joinAlternatives(HOME_CREDENTIALS)}|${SSH_PRIVATE_KEY})|${joinAlternatives(SYSTEM_CREDENTIALS)})$`,
);

/** Returns the well-known credential files and directories among `entries`, which a template omits. An empty file is not one. */
export function findCredentialPaths(entries: Entry[]): Path[] {
  return entries
    .filter(({ type, bytes, path }) => (type !== "file" || bytes > 0) && CREDENTIAL_PATH.test(path))
    .map(({ path }) => path)
    .sort();
}
