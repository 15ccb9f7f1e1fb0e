// A page that goes away takes its unsaved writes with it. They are noted in localStorage, which is synchronous and has
// a quota of its own, and another page makes them.

/** @import {Write} from "./outbox.js" */

const PREFIX = "lm-playground-journal-1/";
const TRIAL = "lm-playground-journal-trial";

export class Journal {
  #unsaved;
  /** Set while the page is going or gone. */
  #key = "";
  /** @type {Map<string, string>} other pages' notes that were taken, by key */
  #taken = new Map();

  /**
   * @param {() => Write[]} unsaved
   * @param {() => void} onNote another tab has left one
   */
  constructor(unsaved, onNote) {
    this.#unsaved = unsaved;
    addEventListener("pagehide", () => {
      this.#key = `${PREFIX}${Date.now()}-${Math.random()}`;
      this.update();
    });
    // A page that the browser brings back finishes its own writes.
    addEventListener("pageshow", () => {
      if (this.#key) note(this.#key, []);
      this.#key = "";
    });
    addEventListener("storage", ({ key, newValue }) => key?.startsWith(PREFIX) && newValue && onNote());
  }

  /** Views still write while the page goes away, and transactions still end. */
  update() {
    if (this.#key) note(this.#key, this.#unsaved());
  }

  get hasRoom() {
    return note(TRIAL, this.#unsaved()) && note(TRIAL, []);
  }

  /**
   * The writes that other pages have left since the last call, oldest first. Their notes stay until `forgetTaken`.
   * @returns {Write[]}
   */
  take() {
    return notes().flatMap(([key, text]) => {
      if (key === this.#key || this.#taken.get(key) === text) return [];
      const writes = parsed(text);
      if (writes.length) this.#taken.set(key, text);
      // An item that is stored keeps its other fields, as another tab may have changed them since.
      return writes.map((write) => (write.store === "items" ? { ...write, fields: write.fields ?? {} } : write));
    });
  }

  forgetTaken() {
    for (const [key, text] of this.#taken) if (localStorage.getItem(key) === text) localStorage.removeItem(key);
    this.#taken.clear();
  }
}

/**
 * Returns whether it worked: they may be too large, or storage may be switched off.
 * @param {string} key
 * @param {Write[]} writes
 */
function note(key, writes) {
  try {
    writes.length ? localStorage.setItem(key, JSON.stringify(writes)) : localStorage.removeItem(key);
    return true;
  } catch {
    return false;
  }
}

/** @returns {[string, string][]} */
function notes() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    return keys.sort().map((key) => [key, localStorage.getItem(key) ?? "[]"]);
  } catch {
    return [];
  }
}

/**
 * A damaged note gives nothing, and must not keep the others from being read.
 * @param {string} text
 * @returns {Write[]}
 */
function parsed(text) {
  try {
    return JSON.parse(text).filter((/** @type {Write} */ { store, key }) => store && key);
  } catch {
    return [];
  }
}
