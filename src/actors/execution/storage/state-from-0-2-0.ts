/** The fields of the state that release 0.2.0 stored, at any depth, with their later names. */
const FIELD_NAMES: Record<string, string> = {
  is: "status",
  wanted: "pendingAction",
  giveUpAt: "deadline",
  boot: "instance",
  pauses: "pauseEpoch",
  unfit: "drain",
  rogue: "hasUntrackedProcess",
  plan: "target",
  afterwards: "nextAction",
  tree: "workspaceId",
  spare: "isUnassigned",
  containers: "containerCount",
  checkedAt: "lastHeartbeatAt",
  cleanAt: "cleanupAt",
};

const PHASE_NAMES: Record<string, string> = {
  claiming: "acquiringSlot",
  filling: "provisioning",
  collecting: "uploadingOutputs",
  returning: "releasingSlot",
};

const CURSOR_NAMES: Record<string, string> = {
  reportedContainer: "reportedContainer",
  sweepAt: "sweepAt",
  movingLogs: "isUploading",
  listed: "registration",
  forkedFrom: "forkedFrom",
  holdEpoch: "referenceEpoch",
  tailsExpiredTo: "expiredJobSeq",
  skippedArtifacts: "skippedArtifacts",
};

function renameFields(_name: string, value: unknown): unknown {
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [FIELD_NAMES[name] ?? name, field]));
}

/** Converts the JSON `text` of the state that release 0.2.0 stored, and moves its cursors to their table. */
export function migrateStateFrom020(sql: SqlStorage, text: string): object {
  const state = JSON.parse(text, renameFields);
  for (const [field, name] of Object.entries(CURSOR_NAMES)) {
    if (field in state) sql.exec("INSERT INTO cursors VALUES (?, ?)", name, JSON.stringify(state[field]));
    delete state[field];
  }
  const { status, ...action } = state.pendingAction;
  const { workspaceId, ...workspace } = state.workspace;
  const { phase } = state;
  phase.status = PHASE_NAMES[phase.status] ?? phase.status;
  if (phase.status === "destroying" && phase.reason === "the container was lost") phase.lost = true;
  const pendingAction = { kind: status === "nothing" ? "none" : status, ...action };
  return { ...state, pendingAction, workspace: { id: workspaceId, ...workspace } };
}
