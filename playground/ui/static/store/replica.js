// The browser's database as a copy of the library on disk: what it has to send, and taking in what it is sent.

/** @import {Database, News} from "./database.js" */
/** @import {Mark} from "./marks.js" */
/** @import {Theirs} from "./merge.js" */
/** @import {Item, Part} from "./records.js" */
import { allMarks, ERASED, marksOf, newMark, SETTINGS, UNSENT, WHOLE } from "./marks.js";
import { merge } from "./merge.js";
import { newItem } from "./records.js";
import { entries, partsOf, result } from "./requests.js";

const CURSOR = "cursor";
const BATCH_CHARACTERS = 8e6; // a batch ends with the item that passes this

/** @typedef {Record<"items" | "parts" | "settings" | "marks", IDBObjectStore>} Stores */
/** @typedef {{id: string, item: string | null, parts: [number, string][]}} ItemChange */
/** @typedef {{items: ItemChange[], settings: Record<string, string>, marks: [any, Mark][], hasMore: boolean}} Batch */

export class Replica {
  #database;

  /** @param {Database} database */
  constructor(database) {
    this.#database = database;
  }

  /**
   * How far the disk has been read.
   * @returns {Promise<string | undefined>}
   */
  cursor() {
    return this.#database.stored(UNSENT, CURSOR);
  }

  /** For a library that this browser has not met: all that it holds may be missing there. */
  startOver() {
    return this.#with("readwrite", async (stores) => {
      stores.marks.delete(CURSOR);
      for (const id of await result(stores.items.getAllKeys())) await markWhole(stores, String(id));
      for (const name of await result(stores.settings.getAllKeys()))
        if (!(await result(stores.marks.get([SETTINGS, name])))) stores.marks.put(newMark(false), [SETTINGS, name]);
    });
  }

  /**
   * Resolves to false if it needs all of the item's parts.
   * @param {string} id
   * @param {Theirs} theirs
   */
  async take(id, theirs) {
    const news = await this.#with("readwrite", (stores) => takeItem(stores, id, theirs));
    for (const one of news ?? []) this.#database.tell(one);
    return news !== null;
  }

  /** @param {Record<string, string>} theirs */
  async takeSettings(theirs) {
    if (!Object.keys(theirs).length) return;
    await this.#with("readwrite", async ({ settings, marks }) => {
      for (const [name, text] of Object.entries(theirs)) {
        const mark = await result(marks.get([SETTINGS, name]));
        if (mark && !mark.isEdit) marks.delete([SETTINGS, name]);
        if (mark) continue;
        settings.put(JSON.parse(text), name);
        this.#database.settings.set(name, JSON.parse(text));
      }
    });
  }

  /** The next records to send. An item's go together, so the disk never has half of one. */
  unsent() {
    return this.#with("readonly", async ({ items, parts, settings, marks }) => {
      /** @type {Batch} */
      const batch = { items: [], settings: {}, marks: [], hasMore: false };
      /** @type {ItemChange | undefined} */
      let change;
      let size = 0;
      for (const [key, mark] of await entries(marks, allMarks())) {
        const [id, what] = key;
        if (id !== SETTINGS && id !== change?.id) {
          batch.hasMore = size > BATCH_CHARACTERS;
          if (batch.hasMore) break;
          const item = await result(items.get(id));
          change = { id, item: item ? JSON.stringify(item) : null, parts: [] };
          // Parts that were saved just as their item was erased elsewhere must not erase it again.
          if (item || (await result(marks.get([id, ERASED])))) batch.items.push(change);
        }
        batch.marks.push([key, mark]);
        if (id === SETTINGS) batch.settings[what] = JSON.stringify((await result(settings.get(what))) ?? null);
        else if (typeof what === "number" && change?.item) {
          const text = JSON.stringify(await result(parts.get(key)));
          change.parts.push([what, text]);
          size += text.length;
        }
      }
      return batch;
    });
  }

  /**
   * Note that the disk has been read up to a cursor, and holds what these marks stood for.
   * @param {string} cursor
   * @param {Batch["marks"]} sent
   */
  async advance(cursor, sent = []) {
    await this.#database.transact([UNSENT], "readwrite", async (transaction) => {
      const marks = transaction.objectStore(UNSENT);
      marks.put(cursor, CURSOR);
      const now = await Promise.all(sent.map(([key]) => result(marks.get(key))));
      for (const [place, [key, { tag }]] of sent.entries()) if (now[place]?.tag === tag) marks.delete(key);
    });
  }

  /**
   * @template T
   * @param {IDBTransactionMode} mode
   * @param {(stores: Stores) => Promise<T>} work
   */
  #with(mode, work) {
    const names = ["items", "parts", "settings", UNSENT];
    return this.#database.transact(names, mode, (transaction) => {
      const [items, parts, settings, marks] = names.map((name) => transaction.objectStore(name));
      return work({ items, parts, settings, marks });
    });
  }
}

/**
 * Mark all of an item that has no mark yet.
 * @param {Stores} stores
 * @param {string} id
 */
async function markWhole({ parts, marks }, id) {
  const marked = new Set((await entries(marks, marksOf(id))).map(([key]) => key[1]));
  const keys = /** @type {[string, number][]} */ (await result(parts.getAllKeys(partsOf(id))));
  for (const key of [[id, WHOLE], ...keys]) if (!marked.has(key[1])) marks.put(newMark(false), key);
}

/**
 * Returns what the views are to hear, or null if all of the item's parts are needed.
 * @param {Stores} stores
 * @param {string} id
 * @param {Theirs} theirs
 * @returns {Promise<News[] | null>}
 */
async function takeItem(stores, id, theirs) {
  const marks = new Map((await entries(stores.marks, marksOf(id))).map(([key, mark]) => [key[1], mark]));
  const item = await result(stores.items.get(id));
  const parts = marks.size ? await result(stores.parts.getAll(partsOf(id))) : [];
  const outcome = merge({ item, parts, marks }, theirs);
  /** @type {(item: Item, parts: Part[]) => News} */
  const put = (item, parts) => {
    stores.items.put(item, item.id);
    for (const part of parts) stores.parts.put(part, [item.id, part.id]);
    return { items: [item], ...(parts.length > 0 && { owner: item.id, parts }) };
  };
  const clear = () => {
    stores.items.delete(id);
    stores.parts.delete(partsOf(id));
    stores.marks.delete(marksOf(id));
  };
  switch (outcome.verb) {
    case "fetch":
      return null;
    case "ignore":
      return [];
    case "erase":
      clear();
      return item ? [{ erased: id }] : [];
    case "resend":
      await markWhole(stores, id);
      return [put(outcome.item, [])];
    case "take":
      for (const part of outcome.settled) stores.marks.delete([id, part]);
      return [put(outcome.item, outcome.parts)];
    case "replace":
      clear();
      return [put(outcome.item, outcome.parts)];
    case "fork": {
      const copy = { ...item, ...newItem(item.kind, `${item.name} (other version)`), named: true };
      clear();
      put(copy, parts);
      put(outcome.item, outcome.parts);
      await markWhole(stores, copy.id);
      return [{ items: [copy, outcome.item], moved: { from: id, to: copy } }];
    }
  }
}
