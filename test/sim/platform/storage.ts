const COMMIT_MS = 6;

const bind = (value) => (value instanceof ArrayBuffer ? new Uint8Array(value) : value);

function convertRow(row) {
  for (const name in row) if (row[name] instanceof Uint8Array) row[name] = row[name].buffer;
  return row;
}

/** An actor's SQLite storage. A write becomes durable a little later, and a reset before then undoes it. */
export class Storage {
  /** Everything but the tables. `erasures` counts `deleteAll`. */
  durable = { kv: {}, alarm: undefined, erasures: 0 };
  current = this.durable;
  #tables;
  #inTransaction = false;
  #commit;
  #waiting = [];
  #world;
  #onCommit;

  /** `onCommit(release)` calls `release` to let out what waited for the commit. */
  constructor(world, tables, onCommit) {
    this.#tables = tables;
    this.#world = world;
    this.#onCommit = onCommit;
  }

  /** What the actor sees as `ctx.storage`. */
  api = {
    sql: { databaseSize: 0, exec: (query, ...values) => this.#exec(query, values) },
    kv: {
      get: (key) => this.current.kv[key],
      put: (key, value) => this.change({ kv: { ...this.current.kv, [key]: value } }),
      delete: (key) => this.api.kv.put(key, undefined),
    },
    transactionSync: (work) => work(),
    setAlarm: async (at) => this.change({ alarm: { at } }),
    sync: () => {
      const { promise, resolve } = Promise.withResolvers();
      const wake = this.#world.later(resolve);
      if (this.#commit) this.whenDurable(wake);
      else resolve();
      return promise;
    },
    deleteAll: async () => {
      this.change({ kv: {}, alarm: undefined, erasures: this.current.erasures + 1 });
      this.#writable().erase();
    },
  };

  /** Makes what `write` writes durable at once, before the history starts. */
  prepare(write) {
    this.#commit = {};
    write();
    this.#finish();
  }

  change(change) {
    this.#begin();
    this.current = { ...this.current, ...change };
  }

  /** The output gate. `evenIfReset` is for observers, which must are notified of all that was committed. */
  whenDurable(run, evenIfReset = false) {
    if (this.#commit) this.#waiting.push({ run, evenIfReset });
    else run();
  }

  rollBack() {
    if (!this.#commit) return;
    this.#commit.cancelled = true;
    this.#commit = undefined;
    this.#waiting = [];
    if (this.#inTransaction) this.#tables.rollBack();
    this.#inTransaction = false;
    this.current = this.durable;
  }

  close() {
    this.rollBack();
    this.#tables.close();
    this.#tables = undefined;
  }

  #exec(query, values) {
    const verb = query.trimStart().slice(0, 6);
    if (verb === "CREATE" || verb === "ALTER ") return void this.#writable().define(query);
    const rows = (verb === "SELECT" ? this.#tables : this.#writable()).query(query, values.map(bind));
    return { toArray: () => rows.map(convertRow) };
  }

  #writable() {
    this.#begin();
    if (!this.#inTransaction) this.#tables.query("BEGIN");
    this.#inTransaction = true;
    return this.#tables;
  }

  #begin() {
    if (this.#commit) return;
    const { clock, random } = this.#world;
    this.#commit = clock.after(random.spread(COMMIT_MS), () => this.#finish(), null);
  }

  #finish() {
    if (this.#inTransaction) this.#tables.commit();
    this.#inTransaction = false;
    this.#commit = undefined;
    this.durable = this.current;
    const waiting = this.#waiting.splice(0);
    for (const { run, evenIfReset } of waiting) if (evenIfReset) run();
    this.#onCommit(() => {
      for (const { run, evenIfReset } of waiting) if (!evenIfReset) run();
    });
  }
}
