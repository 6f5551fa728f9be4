import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createActiveGrant, withProxyHarness } from "../../actors/egress/harness.ts";
import { recipes, requestTargets } from "../../unit/egress/arbitraries.ts";
import { createRecipe } from "../../unit/egress/fixtures.ts";

// Both tests await `storage.sync()` in their loops: workerd resets an actor whose write is pending for 30 seconds.

const sumCounts = (rows) => rows.reduce((sum, { count }) => sum + count, 0);

test("report records exactly what enforce refuses, and gives those requests no credential", () =>
  withProxyHarness(async (harness) => {
    const bodies = fc.constantFrom(
      '{"operation":"download"}',
      '{"operation":"upload"}',
      '{"query":"{a}"}',
      '{"query":"mutation{a}"}',
    );
    const outcomes = new Set();
    const property = fc.asyncProperty(
      recipes,
      fc.boolean(),
      requestTargets,
      bodies,
      async (baseRecipe, attested, { method, url }, body) => {
        const sendWithEnforcement = async (enforcement) => {
          const proxy = harness.start();
          harness.sent.length = 0;
          const request = new Request(url, { method, body: method === "POST" ? body : null });
          await proxy.handle(request, createActiveGrant({ ...baseRecipe, enforcement }, attested));
          proxy.close();
          await harness.storage.sync();
          const denials = proxy.listDenials();
          if (denials.length > 0) harness.storage.sql.exec("DELETE FROM egress_denials");
          return { denials, sent: harness.sent.map(({ headers }) => [...headers]) };
        };
        const [enforce, report] = [await sendWithEnforcement("enforce"), await sendWithEnforcement("report")];
        outcomes.add(enforce.sent.length);
        expect(enforce.denials.length + enforce.sent.length).toBe(1);
        expect(report.denials).toEqual(
          enforce.denials.map((denial) => ({ ...denial, reason: `would-deny: ${denial.reason}` })),
        );
        expect(report.sent).toHaveLength(1);
        if (enforce.sent.length > 0) expect(report.sent).toEqual(enforce.sent);
        else expect(JSON.stringify(report.sent)).not.toMatch(/authorization|x-api-key/);
      },
    );
    await fc.assert(property, { seed: 20_270_102, numRuns: 1500 });
    expect(outcomes.size).toBe(2);
  }));

test("100,000 distinct denied paths leave storage and events small, and the total exact", () =>
  withProxyHarness(async (harness) => {
    const proxy = harness.start();
    const activeGrant = createActiveGrant(createRecipe());
    for (let n = 0; n < 100_000; n++) {
      const host = n < 50_000 ? "one" : `host-${n}`;
      await proxy.handle(new Request(`https://${host}.example.com/${n}/${"p".repeat(300)}`), activeGrant);
      if (n % 10_000 === 0) proxy.flush();
      if (n % 1000 === 0) await harness.storage.sync();
    }
    proxy.flush();
    const denials = harness.start().listDenials();
    expect(denials).toEqual(proxy.listDenials());
    expect(denials).toHaveLength(1001);
    expect(sumCounts(denials)).toBe(100_000);
    expect(sumCounts(denials.filter(({ host }) => host === "one.example.com"))).toBe(50_000);
    expect(harness.storage.sql.databaseSize).toBeLessThan(2 ** 21);
    expect(harness.events.length).toBeLessThan(200);
    expect(sumCounts(harness.events)).toBe(100_000);
  }));
