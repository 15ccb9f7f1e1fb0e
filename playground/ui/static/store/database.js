// IndexedDB. Records are written one by one and announced to the other tabs; no tab writes back what it once read.

/** @import {Write} from "./outbox.js" */
/** @import {Bundle, Item, Part} from "./records.js" */
import { Journal } from "./journal.js";
import { ERASED, mark, marksOf, newMark, UNSENT } from "./marks.js";
import { Outbox } from "./outbox.js";
import { NAME, partsOf, result } from "./requests.js";

const VERSION = 3; // version 2 lacks the store of marks
const STORES = ["items", "parts", "settings"];
const RETRY_MS = 5000;
const FAILED =
  "This browser's storage is full or switched off, so your latest work is not saved. Export it from the Library before you close the page.";
const NEWER = "This browser holds work saved by a newer release. It is left untouched, and nothing new is saved.";

/**
 * `moved` says that what this browser held under an id is now another item, as the disk has another version of it.
 * @typedef {{items?: Item[], erased?: string, owner?: string, parts?: Part[], moved?: {from: string, to: Item}}} News
 */

export class Database {
  /** @type {Map<string, Item>} */
  items = new Map();
  /** @type {Map<string, unknown>} */
  settings = new Map();
  /** Why nothing can be saved just now, if that is so. */
  problem = "";
  /** Called when a write of this tab's is in the database. */
  onStored = () => {};
  /** @type {IDBDatabase | null} */
  #connection = null;
  /** Reads include what it holds. */
  #outbox = new Outbox((writes) => this.#commit(writes));
  /** @type {Journal | null} none if the database did not open, as no later page could be counted on to read it */
  #journal = null;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #retry;
  #channel = new BroadcastChannel(NAME);
  /** @type {Set<(news: News, source?: object) => void>} */
  #listeners = new Set();

  static async open() {
    const database = new Database();
    database.#channel.onmessage = ({ data }) => database.#receive(data);
    addEventListener("beforeunload", (event) => {
      if (database.#outbox.unnoted.length && !database.#journal?.hasRoom) event.preventDefault();
    });
    try {
      const request = indexedDB.open(NAME, VERSION);
      request.onupgradeneeded = () => {
        for (const store of [...STORES, UNSENT])
          if (!request.result.objectStoreNames.contains(store)) request.result.createObjectStore(store);
      };
      const connection = await result(request);
      connection.onversionchange = () => {
        connection.close();
        database.#connection = null;
        database.#report(NEWER);
      };
      database.#connection = connection;
      database.#journal = new Journal(
        () => database.#outbox.unnoted,
        () => database.#finishNotedWrites(),
      );
      await database.#write(database.#journal.take(), true);
      const reading = connection.transaction(STORES);
      const [items, names, values] = await Promise.all([
        result(reading.objectStore("items").getAll()),
        result(reading.objectStore("settings").getAllKeys()),
        result(reading.objectStore("settings").getAll()),
      ]);
      for (const item of items) if (!database.items.has(item.id)) database.items.set(item.id, item);
      database.settings = new Map(names.map((name, place) => [String(name), values[place]]));
      database.#show(database.#outbox.writes);
    } catch (error) {
      database.#connection = null;
      database.problem = error instanceof DOMException && error.name === "VersionError" ? NEWER : FAILED;
    }
    return database;
  }

  /**
   * The items of a kind that are not in the trash, newest first.
   * @param {Item["kind"]} kind
   */
  list(kind) {
    return [...this.items.values()]
      .filter((item) => item.kind === kind && !item.deleted)
      .sort((one, other) => other.updated - one.updated);
  }

  /**
   * Hear of every write, from any tab. Returns the function that ends this.
   * @param {(news: News, source?: object) => void} listener
   */
  listen(listener) {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /**
   * An item's parts by rising id, with any that arrive while they are read.
   * @param {string} id
   * @returns {Promise<Part[]>}
   */
  async parts(id) {
    const later = this.#outbox.writes.flatMap(({ store, key, value }) =>
      store === "parts" && Array.isArray(key) && key[0] === id ? [/** @type {Part} */ (value)] : [],
    );
    const stop = this.listen(({ owner, parts = [] }) => owner === id && later.push(...parts));
    const stored = await this.storedParts(id).finally(stop);
    return [...new Map([...stored, ...later].map((part) => [part.id, part])).values()].sort(
      (one, other) => one.id - other.id,
    );
  }

  /**
   * Only what is on the disk.
   * @param {string} id
   * @returns {Promise<Part[]>}
   */
  async storedParts(id) {
    return this.#connection
      ? result(this.#connection.transaction("parts").objectStore("parts").getAll(partsOf(id)))
      : [];
  }

  /**
   * @param {string} store
   * @param {string} key
   */
  async stored(store, key) {
    return this.#connection ? result(this.#connection.transaction(store).objectStore(store).get(key)) : undefined;
  }

  /**
   * Store a new item. Like the other writes, it resolves to whether that worked.
   * @param {Bundle} bundle
   * @param {object} [source] who wrote it, for listeners that pass over their own writes
   */
  create({ item, parts }, source) {
    const copies = partWrites(item.id, parts).map((write) => ({ ...write, isCopy: true }));
    const writing = this.#write([{ store: "items", key: item.id, value: item }, ...copies]);
    this.#announce({ items: [item], owner: item.id, parts }, source);
    return writing;
  }

  /**
   * @param {string} id of the item
   * @param {Part[]} parts
   * @param {object} [source]
   */
  put(id, parts, source) {
    const writing = this.#write(partWrites(id, parts));
    this.#announce({ owner: id, parts }, source);
    return writing;
  }

  /**
   * Change some fields of an item. The others stay as they are stored, whatever this tab has heard.
   * @param {string} id
   * @param {Partial<Item>} fields
   */
  patch(id, fields) {
    const known = this.items.get(id);
    if (!known) return Promise.resolve(false);
    const item = { ...known, ...fields };
    const writing = this.#write([{ store: "items", key: id, value: item, fields }]);
    this.#announce({ items: [item] });
    return writing;
  }

  /**
   * If this fails, the item comes back.
   * @param {string} id
   */
  async erase(id) {
    const item = this.items.get(id);
    // By itself, because it is how room is made for the writes that fail.
    const erasing = this.transact(["items", "parts", UNSENT], "readwrite", (transaction) => {
      transaction.objectStore("items").delete(id);
      transaction.objectStore("parts").delete(partsOf(id));
      transaction.objectStore(UNSENT).delete(marksOf(id));
      transaction.commit();
    });
    this.#announce({ erased: id });
    this.#write([{ store: UNSENT, key: [id, ERASED], value: { ...newMark(true), updated: item?.updated } }]);
    try {
      await erasing;
    } catch {
      if (item && !this.items.has(id)) this.#announce({ items: [item] });
      this.#report(this.problem || FAILED);
      return false;
    }
    this.#write([]);
    return true;
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.settings.set(name, value);
    return this.#write([{ store: "settings", key: name, value }]);
  }

  /**
   * Tell every tab of what came from the library on disk, and is stored already.
   * @param {News} news
   */
  tell(news) {
    // A patch that is still on its way will be stored over it.
    const patches = new Map(this.#outbox.writes.map(({ key, fields }) => [key, fields]));
    this.#announce({ ...news, items: news.items?.map((item) => ({ ...item, ...patches.get(item.id) })) });
  }

  #finishNotedWrites() {
    const writes = this.#journal?.take() ?? [];
    this.#write(writes, true);
    this.#show(writes);
  }

  /**
   * What closed pages have left is part of the library, even while the disk refuses it.
   * @param {Write[]} writes
   */
  #show(writes) {
    for (const { store, key, value, fields } of writes) {
      const name = String(key);
      if (store === "settings") this.settings.set(name, value);
      if (store === "items")
        this.#receive({ items: [{ ...(this.items.get(name) ?? /** @type {Item} */ (value)), ...fields }] });
    }
  }

  /** @param {Write[]} writes */
  async #write(writes, isNoted = false) {
    const sending = this.#outbox.send(writes, isNoted);
    this.#journal?.update();
    const worked = await sending;
    if (worked) this.onStored();
    this.#journal?.update();
    if (!this.#outbox.hasOverdue) {
      this.#journal?.forgetTaken();
      if (this.#connection) this.#report("");
    } else if (!worked) {
      this.#report(this.problem || FAILED);
      clearTimeout(this.#retry);
      if (this.#connection) this.#retry = setTimeout(() => this.#write([]), RETRY_MS);
    }
    return worked;
  }

  /** @param {Write[]} writes */
  #commit(writes) {
    return this.transact([...STORES, UNSENT], "readwrite", async (transaction) => {
      for (const write of writes) if (write.store !== UNSENT) mark(transaction, write);
      for (const { store, key, value, fields } of writes) if (!fields) transaction.objectStore(store).put(value, key);
      for (const { store, key, value, fields } of writes) {
        if (!fields) continue;
        const stored = await result(transaction.objectStore(store).get(key));
        transaction.objectStore(store).put({ ...(stored ?? value), ...fields }, key);
      }
      // An explicit commit lets the write finish while the page goes away.
      transaction.commit();
    });
  }

  /**
   * Begins at once, so that transactions keep the order of the calls. Rejects unless all of the work is stored.
   * @template T
   * @param {string[]} stores
   * @param {IDBTransactionMode} mode
   * @param {(transaction: IDBTransaction) => T | Promise<T>} work
   * @returns {Promise<T>}
   */
  async transact(stores, mode, work) {
    if (!this.#connection) throw new Error("There is no database.");
    const transaction = this.#connection.transaction(stores, mode);
    const ended = new Promise((resolve) => {
      transaction.oncomplete = () => resolve(true);
      transaction.onabort = () => resolve(false);
    });
    /** @type {T} */
    let outcome;
    try {
      outcome = await work(transaction);
    } catch (error) {
      transaction.abort(); // throws if it has aborted already, which is a failure too
      throw error;
    }
    if (!(await ended)) throw transaction.error;
    return outcome;
  }

  /** @param {string} problem */
  #report(problem) {
    if (problem === this.problem) return;
    this.problem = problem;
    this.#receive({ items: [] });
  }

  /**
   * @param {News} news
   * @param {object} [source]
   */
  #announce(news, source) {
    this.#channel.postMessage(news);
    this.#receive(news, source);
  }

  /**
   * @param {News} news
   * @param {object} [source]
   */
  #receive(news, source) {
    for (const item of news.items ?? []) this.items.set(item.id, item);
    if (news.erased) {
      this.items.delete(news.erased);
      this.#outbox.drop(({ store, key }) => store !== "settings" && [key].flat()[0] === news.erased);
    }
    for (const listener of [...this.#listeners]) listener(news, source);
  }
}

/**
 * @param {string} id
 * @param {Part[]} parts
 * @returns {Write[]}
 */
function partWrites(id, parts) {
  return parts.map((part) => ({ store: "parts", key: [id, part.id], value: part }));
}
