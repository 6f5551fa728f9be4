import { MINUTE_MS } from "../../../runtime/time.ts";

/** The stored fields of release 0.1.0 that release 0.2.0 changed. */
type StoredState = {
  generation: number;
  tree?: string;
  savedAs?: string;
  lost?: boolean;
  tenancy?: { stop?: { reason: string; save: boolean; since: number } };
  boot?: { token: string; ready: boolean };
  erasing?: boolean;
  choresAt: number;
};

function convertPhase({ tenancy, boot, erasing }: StoredState): object {
  if (!tenancy) return { is: erasing ? "erasing" : "stopped" };
  const { stop, ...lease } = tenancy;
  if (!boot) return { is: "returning", lease: { ...lease, ticket: undefined } };
  const fields = { lease, boot: { token: boot.token, protocol: 1, pauses: 0 } };
  if (boot.ready) return { is: "ready", ...fields };
  return { is: "destroying", ...fields, reason: stop?.reason ?? "the boot failed" };
}

function convertWorkspace({ tree, generation, savedAs, lost, boot }: StoredState): object {
  if (tree === undefined) return { is: "none", generation };
  if (savedAs) return { is: "saved", tree, generation, backup: savedAs };
  return { is: boot?.ready ? "dirty" : lost ? "lost" : "discarded", tree, generation };
}

function convertPendingAction({ tenancy, erasing }: StoredState): object {
  const stop = tenancy?.stop;
  if (erasing || !stop) return { is: erasing ? "erase" : "nothing" };
  return stop.save
    ? { is: "stop", reason: stop.reason, giveUpAt: stop.since + 30 * MINUTE_MS }
    : { is: "abort" };
}

/** Converts the stored state of release 0.1.0 to that of 0.2.0. */
export function migrateStateFrom010(stored: StoredState): object {
  const { generation, tree, savedAs, lost, tenancy, boot, erasing, choresAt, ...unchanged } = stored;
  const [phase, workspace] = [convertPhase(stored), convertWorkspace(stored)];
  return { ...unchanged, cleanAt: choresAt, phase, workspace, wanted: convertPendingAction(stored) };
}
