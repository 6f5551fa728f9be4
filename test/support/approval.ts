/** A well-formed approval whose `commandSha256` matches no command. */
export const approval = {
  taskId: "task",
  ordinal: 1,
  commandSha256: "0".repeat(64),
  approvedBy: "a test",
  approvedAt: 1,
};
