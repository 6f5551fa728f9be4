import { mkdtempSync } from "node:fs";
import { afterAll, describe, expect, test } from "vitest";
import { CA_BUNDLE, CA_CERTIFICATE } from "../../containers/paths.ts";
import { removeTree } from "../../local/sandbox/root.ts";
import { SELF_CHECK_URL } from "../../src/contract/feed.ts";
import { IS_ROOT, useSmallImages } from "../support/small-image.ts";
import { APP, expectOk, SHELL, useWorld } from "../support/world.ts";

const CONFLICTS_DIR = "/var/lib/substrate/conflicts";
const createPackages = (...names) => ({
  "var/lib/dpkg/status": names.map((name) => `Package: ${name}\nArchitecture: all\n\n`).join(""),
  ...Object.fromEntries(names.map((name) => [`var/lib/dpkg/info/${name}.list`, ""])),
});

const stateDir = mkdtempSync("/var/tmp/substrate-system-");
afterAll(() => removeTree(stateDir));
const buildImage = useSmallImages();
const world = useWorld(async () => ({ ...(await buildImage(createPackages("base", "removed"))), stateDir }));

async function run(key, command, overrides) {
  const { receipt } = await world.runCommand(key, `set -e; ${command}`, overrides);
  expect(receipt.exitCode, receipt.tail).toBe(0);
  return receipt.tail;
}

describe("system files", () => {
  const CHANGE = `mkdir -p /opt/tool; echo job | tee /opt/tool/a /etc/app.conf /notes.md /srv/new /srv/a >> /etc/hosts
    rm -r /srv/app /etc/app/a /etc/gitconfig; mkdir /srv/app`;
  const LIST = `cd /; LC_ALL=C; { grep -rs . opt/tool etc/app* notes.md srv etc/hosts etc/gitconfig || :; } | sort`;

  test("last through a stop, and follow forks, templates, rollbacks and changes of workspace", async () => {
    const [key, fork, fromTemplate] = [world.createKey(), world.createKey(), world.createKey()];
    const original = await run(key, LIST);
    expectOk(await world.api.saveCheckpoint(key, "original"));
    const changed = await run(key, `${CHANGE}; ${LIST}`);
    expect(changed).toMatch(/app\.conf:job.*hosts:job.*notes\.md:job.*opt\/tool\/a:job.*srv\/a:job/s);
    expect(changed).not.toMatch(/srv\/app\/|etc\/app\/a|gitconfig/);
    expectOk(await world.api.saveCheckpoint(key, "changed"));
    await run(key, "echo token > ~/.npmrc");
    expect(await world.api.saveTemplate(key, "system")).toMatchObject({
      ok: true,
      omitted: ["/root/.npmrc"],
    });
    expectOk(await world.api.admissionRelease(key).then(() => world.api.fork(key, "@latest", fork)));

    const { receipt, ensured } = await world.runCommand(key, LIST);
    expect({ tail: receipt.tail, ...ensured }).toMatchObject({
      tail: changed,
      rebuilt: false,
      newContainer: true,
    });
    expect(ensured).not.toHaveProperty("imageChanged");
    expect(await run(fork, `cat ~/.npmrc; ${LIST}`)).toBe(`token\n${changed}`);
    expect(
      await run(fromTemplate, `test ! -e ~/.npmrc; ${LIST}`, { recipe: { ...SHELL, template: "system" } }),
    ).toBe(changed);

    expect(await run(key, LIST, { recipe: { version: 2 } })).toBe(original);
    expect(await run(key, LIST)).toBe(changed);
    for (const [name, listing] of Object.entries({ original, changed })) {
      expect(await world.api.restoreCheckpoint(key, SHELL, name)).toMatchObject({
        ok: true,
        newContainer: false,
      });
      expect(await run(key, LIST)).toBe(listing);
    }
  });

  test("exclude /tmp, /run, /dev, /artifacts, mounts and a container engine's storage", async () => {
    const key = world.createKey();
    const paths = "/tmp/a /run/a /dev/shm/a /artifacts/a /var/lib/docker/a /workspace.next /srv/app/mounted";
    await run(key, `mkdir /var/lib/docker; mount -t tmpfs none /srv/app; touch /srv/new ${paths}`);
    expectOk(await world.api.checkpoint(key, "final"));
    expect(await world.runShell(key, `ls /srv/new /srv/app/a ${paths} 2>/dev/null`)).toBe(
      "/srv/app/a\n/srv/new\n",
    );
  });

  test("that replace the supervisor's programs are restored without being run outside a job", async () => {
    const key = world.createKey();
    await run(
      key,
      "for name in tar find rm bash; do echo 'exit 1' | install /dev/stdin /usr/local/bin/$name; done",
    );
    for (const _ of [1, 2]) {
      expectOk(await world.api.checkpoint(key, "final"));
      expect(await run(key, "cat /usr/local/bin/tar")).toBe("exit 1\n");
    }
  });

  test("never replace the CA or the resolver settings", async () => {
    const key = world.createKey();
    await run(key, `echo job | tee /etc/resolv.conf ${CA_BUNDLE}; rm -r /usr/local/share`);
    for (const _ of [1, 2]) {
      expectOk(await world.api.checkpoint(key, "final"));
      expect(
        await run(
          key,
          `curl -fsS -o /dev/null ${SELF_CHECK_URL}; ls ${CA_CERTIFICATE}; head -1 ${CA_BUNDLE}`,
        ),
      ).toBe(`${CA_CERTIFICATE}\njob\n`);
    }
  });
});

test.each(["/workspace", "/srv"])(
  "extended attributes, FIFOs, setuid and setgid bits and holes in %s are kept",
  async (directory) => {
    const key = world.createKey();
    await run(
      key,
      `cd ${directory}; mkfifo fifo; mkdir -m 2775 shared; touch marked; install -m 4755 -o ${IS_ROOT ? 7 : 0} marked setuid
    python3 -c 'import os; os.setxattr("marked", "user.note", b"kept")'; echo end | dd of=sparse bs=1M seek=999 status=none`,
    );
    const list = `cd ${directory}; stat -c '%n %A %u' fifo shared setuid; du -m sparse; tail -c 4 sparse
    python3 -c 'import os; print(os.getxattr("marked", "user.note"))'`;
    for (const _ of [1, 2]) {
      expectOk(await world.api.checkpoint(key, "final"));
      expect(await run(key, list)).toBe(
        `fifo prw-r--r-- 0\nshared drwxrwsr-x 0\nsetuid -rwsr-xr-x ${IS_ROOT ? 7 : 0}\n1\tsparse\nend\nb'kept'\n`,
      );
    }
  },
);

test.each([20, 2000])("a release saves %i sparse files of 15 GiB with their holes", async (count) => {
  const key = world.createKey();
  await run(key, `echo x > work.txt; seq -f sparse-%g ${count} | xargs truncate -s 15G`);
  await world.api.admissionRelease(key);
  expect(await world.runCommand(key, "cat work.txt; find -size 15G | wc -l; du -sm")).toMatchObject({
    receipt: { tail: `x\n${count}\n1\t.\n` },
    ensured: { rebuilt: false, newContainer: true },
  });
});

test("on another image, a saved change wins unless the image also changed that path", async () => {
  const key = world.createKey();
  await run(
    key,
    `echo job | tee /srv/a /srv/b /srv/added /srv/same /etc/app/a /etc/app/b >> ${CA_BUNDLE}
    rm -r /srv/lib /srv/app/lib /var/lib/dpkg/info/removed.list; touch /var/lib/dpkg/info/installed.list
    sed -i s/removed/installed/ /var/lib/dpkg/status; echo postgres:x:100:100::/:/bin/sh >> /etc/passwd`,
    { recipe: APP },
  );
  expectOk(await world.api.checkpoint(key, "final"));
  await world.restartStack(
    await buildImage({
      ...Object.fromEntries(
        ["srv/b", "srv/added", "srv/app/lib/a", "etc/app/b"].map((path) => [path, "new\n"]),
      ),
      "srv/same": "job\n",
      "etc/passwd": "root:x:0:0:root:/root:/bin/bash\ndaemon:x:1:1::/:/bin/sh\n",
      ...createPackages("base", "removed", "newer"),
    }),
  );
  const list = `curl -fsS -o /dev/null ${SELF_CHECK_URL}; export LC_ALL=C
    cd /srv; grep . a b added same app/lib/a /etc/app/[ab]; test ! -e lib
    echo $(cut -d: -f1 /etc/passwd) / $(sed -n 's/^Package: //p' /var/lib/dpkg/status)
    cd ${CONFLICTS_DIR}; cat srv/b; find * -type f | sort`;
  const expected = [
    ...["a:job", "b:new", "added:new", "same:job", "app/lib/a:new", "/etc/app/a:job", "/etc/app/b:new"],
    "root daemon user postgres / base newer installed",
    ...["job", "etc/app/b", "etc/passwd", CA_BUNDLE.slice(1), "srv/added", "srv/b", "var/lib/dpkg/status\n"],
  ].join("\n");
  expect(await world.runCommand(key, `set -e; ${list}`, { recipe: APP })).toMatchObject({
    receipt: { tail: expected },
    ensured: { rebuilt: false, imageChanged: true },
  });
  expectOk(await world.api.checkpoint(key, "final"));
  const { receipt, ensured } = await world.runCommand(key, `set -e; ${list}`, { recipe: APP });
  expect([receipt.tail, ensured.imageChanged]).toEqual([expected, undefined]);
});
