import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { backUp } from "./backup.ts";
import { STDOUT, sendData, sendFileError } from "./frames.ts";
import { BackupError } from "./gateway.ts";
import { restore } from "./restore.ts";

const LOCK_SOCKET = "\0sandbox-shim-backup";
const LOCK_RETRY_MS = 20;

/**
 * One backup or restore. The package acknowledges each step with a byte on stdin, and closes stdin
 * once it has withdrawn the gateway's grant, or to cancel. The lock is held until then.
 */
export async function runDirectoryBackup([operation, request = ""]: string[]): Promise<void> {
  process.stdin.on("end", () => process.exit()).resume();
  await acquireLock();
  try {
    await sendAndWaitForAck("locked");
    if (operation === "backup") {
      sendMessage({ kind: "done", ...(await backUp(JSON.parse(request))) });
    } else {
      await restore(JSON.parse(request), () => sendAndWaitForAck("verified"));
      sendMessage({ kind: "done" });
    }
  } catch (error) {
    if (error instanceof BackupError) sendMessage({ kind: "error", code: error.kind, detail: error.message });
    else sendFileError(STDOUT, error);
  }
}

async function acquireLock(): Promise<void> {
  const tryLock = (): Promise<unknown> =>
    once(createServer().listen(LOCK_SOCKET), "listening").catch(() => false);
  while (!(await tryLock())) await sleep(LOCK_RETRY_MS);
}

async function sendAndWaitForAck(kind: string): Promise<void> {
  sendMessage({ kind });
  await once(process.stdin, "data");
}

function sendMessage(message: object): void {
  sendData(STDOUT, Buffer.from(JSON.stringify(message)));
}
