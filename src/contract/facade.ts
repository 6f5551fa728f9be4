import type { ProfileSuggestion } from "./egress.ts";
import type { InputArguments, MethodResult } from "./method.ts";
import type { Methods } from "./methods.ts";
import type { GITHUB_HOST, GrantProfileName, SubstrateRecipe } from "./recipe.ts";

/** Rises only when an exported shape changes in a way that breaks callers. */
export const CONTRACT_VERSION: 1 = 1;

/** An argument or a result, with a consumer's own profiles and git hosts in place of the built-in ones. */
type Specialized<T, Profile extends string, Host extends string> = T extends SubstrateRecipe
  ? SubstrateRecipe<Profile, Host>
  : T extends { recipe: SubstrateRecipe }
    ? Omit<T, "recipe"> & { recipe: SubstrateRecipe<Profile, Host> }
    : T extends { profile: GrantProfileName }
      ? Omit<T, "profile"> & { profile: Profile }
      : T extends ProfileSuggestion
        ? Omit<T, "profiles"> & { profiles: readonly Profile[] }
        : T;

type SpecializedArguments<Args, Profile extends string, Host extends string> = {
  [Index in keyof Args]: Specialized<Args[Index], Profile, Host>;
};

type MethodSignatures<Profile extends string = GrantProfileName, Host extends string = string> = {
  [Name in keyof Methods]: (
    ...args: Extract<
      SpecializedArguments<InputArguments<Methods[Name]["parameters"]>, Profile, Host>,
      unknown[]
    >
  ) => Promise<Specialized<MethodResult<Methods[Name]>, Profile, Host>>;
};

/**
 * Everything that a service binding offers. The entrypoint that is bound decides who the consumer is.
 * `Declared` are the profiles that its configuration declares, and `Host` its git hosts.
 */
export interface Substrate<Declared extends string = never, Host extends string = string>
  extends MethodSignatures<GrantProfileName | Declared, typeof GITHUB_HOST | Host> {}

/** The recipes that a binding takes. */
export type RecipeOf<Binding extends { ensureSandbox(...args: never): unknown }> = Parameters<
  Binding["ensureSandbox"]
>[1];

// biome-ignore format: a list of names
type CoreMethod =
  | "ensureSandbox" | "execUnderGrant" | "readFile" | "startDetached" | "detachedStatus" | "stopDetached"
  | "checkpoint" | "abort" | "admissionEnqueue" | "admissionAttempt" | "admissionRelease" | "denials" | "poolStatus";

/** The methods of contract version 1 as it was published. */
export interface SubstrateFacade extends Pick<MethodSignatures, CoreMethod> {}
