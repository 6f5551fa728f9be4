import { writeSync } from "node:fs";
import { constants } from "node:os";

export const STDOUT = 1;

const PREAMBLE = Buffer.from("SBXF\x01");
const KIND = { fileError: 1, data: 2 };
const { EIO } = constants.errno;
const MAX_STDERR_CHARS = 1000;

export function sendData(fd: number, payload: Buffer): void {
  sendFrame(fd, KIND.data, payload);
}

export function sendFileError(fd: number, error: unknown): void {
  const { errno, message } = error as NodeJS.ErrnoException;
  const code = Buffer.alloc(4);
  code.writeInt32LE(Math.abs(errno ?? 0) || EIO);
  sendFrame(fd, KIND.fileError, Buffer.concat([code, Buffer.from(message)]));
}

export function createFileError(errno: number, message: string): Error {
  return Object.assign(new Error(message), { errno });
}

/** Converts a program's `stderr` to a file error: ENOSPC for a full disk, and EIO otherwise. */
export function createProgramError(stderr: string): Error {
  const errno = stderr.includes("No space left") ? constants.errno.ENOSPC : EIO;
  return createFileError(errno, stderr.slice(0, MAX_STDERR_CHARS));
}

function writeAll(fd: number, bytes: Buffer): void {
  for (let offset = 0; offset < bytes.length;) offset += writeSync(fd, bytes, offset);
}

function sendFrame(fd: number, kind: number, payload: Buffer): void {
  const header = Buffer.alloc(5, kind);
  header.writeUInt32LE(payload.length, 1);
  writeAll(fd, Buffer.concat([PREAMBLE, header, payload]));
}
