// Fake of what the supervisor does to all of the job namespace. `getCurrentInstance` is given to the bundle as a global.

const KILLED = 137;

function forEachProcess(action) {
  const alive = [...getCurrentInstance().processes];
  for (const process of alive) action(process);
  return alive.length;
}

export const freezeWorkload = () => forEachProcess((process) => process.setPaused(true));
export const thawWorkload = () => forEachProcess((process) => process.setPaused(false));
export const killWorkload = async () => forEachProcess((process) => process.exit(KILLED));
