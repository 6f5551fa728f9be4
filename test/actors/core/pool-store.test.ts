import { runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, test } from "vitest";
import { PoolStore } from "../../../src/actors/pool/pool-store.ts";

function withStore(assertState) {
  return runInDurableObject(env.CONSUMERS.getByName(crypto.randomUUID()), (_actor, { storage }) =>
    assertState(new PoolStore(storage), storage.sql),
  );
}

test("a slot is read and written with the stored field names of release 0.2.0", () =>
  withStore((store, sql) => {
    const name = { id: "id", consumer: "app", key: "key" };
    const stored = { since: 1, promisedUntil: 2, claim: { epoch: 3, expiresAt: 4 }, takenBy: "request" };
    const seq = store.add(name, 1);
    sql.exec("UPDATE entries SET slot = ?", JSON.stringify(stored));

    const [slot] = store.listSlots();
    expect(slot).toEqual({
      ...name,
      seq,
      since: 1,
      reservedUntil: 2,
      claim: stored.claim,
      assignedTo: "request",
    });
    store.saveSlot({ ...slot, reservedUntil: 5 });
    expect(JSON.parse(sql.exec("SELECT slot FROM entries").one().slot)).toEqual({
      ...stored,
      promisedUntil: 5,
    });
  }));

test("the controls are read and written with the stored field names of release 0.2.0", () =>
  withStore((store, sql) => {
    const stored = {
      draining: true,
      override: { cap: 3, basis: "a" },
      share: { slots: 2, ceiling: 9, basis: "b" },
    };
    store.saveControls({});
    sql.exec("UPDATE controls SET value = ?", JSON.stringify(stored));

    const controls = store.loadControls();
    expect(controls).toEqual({
      draining: true,
      override: { cap: 3, settingsFingerprint: "a" },
      admissionLimit: { slots: 2, ceiling: 9, settingsFingerprint: "b" },
    });
    store.saveControls({ ...controls, draining: false });
    expect(JSON.parse(sql.exec("SELECT value FROM controls").one().value)).toEqual({
      ...stored,
      draining: false,
    });
  }));
