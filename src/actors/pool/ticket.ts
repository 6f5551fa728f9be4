import { createHmac, timingSafeEqual } from "node:crypto";
import type { PoolName } from "../../contract/index.ts";

/** `epoch` identifies one claim of the key's slot, and increases with each new claim. */
export type TicketSubject = { id: string; pool: PoolName; epoch: number };

/** A pool's signed authorization for one key to run one container until `expiresAt`. */
export type Ticket = { expiresAt: number; signature: string };

export function signTicket(secret: string, { id, pool, epoch }: TicketSubject, expiresAt: number): Ticket {
  const signature = createHmac("sha256", secret).update(`${id} ${pool} ${epoch} ${expiresAt}`).digest("hex");
  return { expiresAt, signature };
}

/** Returns the reason why `ticket` does not authorize `subject` to run now, or undefined if it does. */
export function validateTicket(
  secret: string,
  subject: TicketSubject,
  ticket: Ticket | undefined,
): string | undefined {
  const { id, pool, epoch } = subject;
  if (!ticket) return `sandbox ${id} holds no ticket for pool "${pool}"`;
  const expected = Buffer.from(signTicket(secret, subject, ticket.expiresAt).signature);
  const actual = Buffer.from(ticket.signature);
  if (actual.length !== expected.length || !timingSafeEqual(actual, expected)) {
    return `the ticket was not signed for sandbox ${id}, pool "${pool}" and epoch ${epoch}`;
  }
  const now = Date.now();
  return ticket.expiresAt > now
    ? undefined
    : `the ticket has expired: expiresAt is ${ticket.expiresAt}, and the time is ${now}`;
}
