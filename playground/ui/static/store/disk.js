// Keeps the browser's database and the server's library alike: read all that is new there, merge, then send.

/** @import {Database} from "./database.js" */
import { askLibrary, libraryRequest, Refusal } from "../shared/server.js";
import { Replica } from "./replica.js";
import { NAME } from "./requests.js";

const PAUSE_MS = 200; // between rounds, while somebody types
const POLL_MS = 3000;
const KEPT = "Your work is kept in this browser, and goes to the disk as soon as it can.";

/** @typedef {{cursor: string, stale: [string, number][]}} Standing */
/** @typedef {{id: string, item: string | null, parts: string[]}} Pulled */
/** @typedef {Standing & {items: Pulled[], settings: Record<string, string>, hasMore: boolean}} Page */

export class Disk {
  /** Why the disk lacks some of the work, if it does. */
  problem = "";
  onProblem = () => {};
  #database;
  #replica;
  #isRunning = false;
  #isWanted = false;
  /** @type {Standing["stale"]} */
  #stale = [];
  /** @type {Worker | undefined} */
  #worker;
  #problems = { records: "", files: "" };

  /** @param {Database} database */
  constructor(database) {
    this.#database = database;
    this.#replica = new Replica(database);
  }

  /** Resolves once the browser has what the disk has, and keeps them alike from then on. */
  async start() {
    await this.#attempt(() => this.#pull());
    this.#database.onStored = () => this.#soon();
    for (const event of ["focus", "visibilitychange"]) addEventListener(event, () => this.#soon());
    setInterval(() => (!document.hidden || this.problem) && this.#soon(), POLL_MS);
    this.#soon();
  }

  /** One round. */
  sync() {
    return this.#attempt(async () => {
      do await this.#pull();
      while (!(await this.#push()));
      this.#writeTextFiles();
    });
  }

  async #soon() {
    this.#isWanted = true;
    if (this.#isRunning) return;
    this.#isRunning = true;
    while (this.#isWanted) {
      this.#isWanted = false;
      await this.sync();
      await new Promise((resolve) => setTimeout(resolve, this.#problems.records ? POLL_MS : PAUSE_MS));
    }
    this.#isRunning = false;
  }

  /** @param {() => Promise<void>} work done by one tab at a time */
  async #attempt(work) {
    try {
      await navigator.locks.request(NAME, work);
      this.#report({ records: "" });
    } catch (error) {
      const cause = error instanceof Error ? error.message || error.name : error;
      const failed = `This browser's storage failed (${cause}), so it is out of step with the library on disk.`;
      this.#report({ records: error instanceof Refusal ? `${cause} ${KEPT}` : failed });
    }
  }

  async #pull() {
    let cursor = await this.#replica.cursor();
    /** @type {Page | null} */
    let first = cursor ? await askLibrary("pull", { cursor }) : null;
    if (!first) {
      cursor = undefined;
      first = /** @type {Page} */ (await askLibrary("pull", {}));
      await this.#replica.startOver();
    }
    await this.#replica.takeSettings(first.settings);
    for (let page = first; ; page = await askLibrary("pull", { cursor, after: page.items.at(-1)?.id })) {
      for (const pulled of page.items) {
        if (await this.#take(pulled, !cursor)) continue;
        await this.#take((await askLibrary("pull", { only: pulled.id })).items[0], true);
      }
      if (!page.hasMore) break;
    }
    // The first page's, as items before the later pages may have changed since.
    if (first.cursor !== cursor) await this.#replica.advance(first.cursor);
    this.#stale = first.stale;
  }

  /**
   * @param {Pulled} pulled
   * @param {boolean} isWhole
   */
  #take({ id, item, parts }, isWhole) {
    return this.#replica.take(id, {
      item: item === null ? null : JSON.parse(item),
      parts: parts.map((part) => JSON.parse(part)),
      isWhole,
    });
  }

  /** Resolves to false if somebody else has written first. */
  async #push() {
    for (;;) {
      const { marks, items, settings, hasMore } = await this.#replica.unsent();
      if (!marks.length) return true;
      /** @type {Standing | null} */
      const standing = await askLibrary("push", { cursor: await this.#replica.cursor(), items, settings });
      if (!standing) return false;
      await this.#replica.advance(standing.cursor, marks);
      this.#stale = standing.stale;
      if (!hasMore) return true;
    }
  }

  /** In a worker, as a long story takes longer to put together than a keystroke may. */
  #writeTextFiles() {
    this.#worker?.postMessage(null); // what it was last given is out of date
    if (!this.#stale.length) return this.#report({ files: "" });
    this.#worker ??= new Worker(new URL("text-files.js", import.meta.url), { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#report({ files: data });
    this.#worker.postMessage({ stale: this.#stale, ...libraryRequest("text") });
  }

  /** @param {{records?: string, files?: string}} problems */
  #report(problems) {
    const { records, files } = Object.assign(this.#problems, problems);
    this.problem = records || files;
    this.onProblem();
  }
}
