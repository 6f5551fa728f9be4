import { DatabaseSync } from "node:sqlite";

/** One SQLite database, which compiles each statement once. */
export class Tables {
  #db = new DatabaseSync(":memory:");
  #statements = new Map();

  /** Runs statements that change the schema. */
  define(script) {
    this.#db.exec(script);
  }

  query(text, values = []) {
    if (!this.#statements.has(text)) this.#statements.set(text, this.#db.prepare(text));
    return this.#statements.get(text).all(...values);
  }

  get names() {
    return this.query("SELECT name FROM sqlite_schema WHERE type = 'table'").map(({ name }) => name);
  }

  commit() {
    this.query("COMMIT");
  }

  rollBack() {
    this.query("ROLLBACK");
  }

  erase() {
    for (const name of this.names) this.define(`DROP TABLE ${name}`);
  }

  close() {
    this.#db.close();
  }
}

/**
 * Is emptied and passed on to the next actor of its class, with its schema and compiled statements. An actor that
 * starts from nothing cannot tell. One that starts from an earlier release's tables needs plain `Tables`.
 */
export class ReusedTables extends Tables {
  static #unused = {};
  #freeList;
  #defined = new Set();
  #uncommitted = [];

  static for(className) {
    ReusedTables.#unused[className] ??= [];
    const freeList = ReusedTables.#unused[className];
    return freeList.pop() ?? new ReusedTables(freeList);
  }

  constructor(freeList) {
    super();
    this.#freeList = freeList;
  }

  define(script) {
    if (this.#defined.has(script)) return;
    super.define(script);
    this.#defined.add(script);
    this.#uncommitted.push(script);
  }

  commit() {
    super.commit();
    this.#uncommitted.length = 0;
  }

  rollBack() {
    super.rollBack();
    for (const script of this.#uncommitted.splice(0)) this.#defined.delete(script);
  }

  erase() {
    for (const name of this.names) this.query(`DELETE FROM ${name}`);
  }

  close() {
    this.query("BEGIN");
    this.erase();
    this.commit();
    this.#freeList.push(this);
  }
}
