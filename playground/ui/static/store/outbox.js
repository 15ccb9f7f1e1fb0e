// The writes that are not yet known to be on the disk: the latest of each record, until its own transaction completes.

/** @import {Item} from "./records.js" */

/**
 * With `fields`, only those change in an item that is stored; `value` is for one that is not.
 * `isCopy` marks a part that came with its item, as from a file.
 * @typedef {{store: string, key: IDBValidKey, value: unknown, fields?: Partial<Item>, isCopy?: boolean}} Write
 */
/**
 * @typedef {object} Entry
 * @property {Write} write
 * @property {boolean} isOverdue it failed or was left behind, or it replaces such a write
 * @property {boolean} isNoted it comes from the journal
 */

export class Outbox {
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  #commit;

  /** @param {(writes: Write[]) => Promise<unknown>} commit writes all or none, after those of earlier calls */
  constructor(commit) {
    this.#commit = commit;
  }

  get writes() {
    return [...this.#entries.values()].map(({ write }) => write);
  }

  /** Those that would go with this page. */
  get unnoted() {
    return [...this.#entries.values()].filter(({ isNoted }) => !isNoted).map(({ write }) => write);
  }

  get hasOverdue() {
    return [...this.#entries.values()].some(({ isOverdue }) => isOverdue);
  }

  /**
   * Make these writes together with the overdue ones, and resolve to whether that worked.
   * @param {Write[]} writes
   */
  async send(writes, isNoted = false) {
    const batch = new Map([...this.#entries].filter(([, { isOverdue }]) => isOverdue));
    for (const write of writes) {
      const name = JSON.stringify([write.store, write.key]);
      const earlier = this.#entries.get(name);
      const fields = write.fields && { ...earlier?.write.fields, ...write.fields };
      const entry = { write: { ...write, fields }, isOverdue: isNoted || Boolean(earlier?.isOverdue), isNoted };
      this.#entries.set(name, entry);
      batch.set(name, entry);
    }
    if (!batch.size) return true;
    const worked = await this.#commit([...batch.values()].map(({ write }) => write)).then(
      () => true,
      () => false,
    );
    for (const [name, entry] of batch) {
      // The outcome says nothing about a later write of the same record.
      if (this.#entries.get(name) !== entry) continue;
      if (worked) this.#entries.delete(name);
      else entry.isOverdue = true;
    }
    return worked;
  }

  /** @param {(write: Write) => boolean} isUnwanted */
  drop(isUnwanted) {
    for (const [name, { write }] of this.#entries) if (isUnwanted(write)) this.#entries.delete(name);
  }
}
