// A choice that each tab has for itself, such as its knobs. A new tab starts from the latest of any tab.

/** @import {Database} from "./database.js" */

/** @template T */
export class Preference {
  #database;
  #name;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /**
   * @param {Database} database
   * @param {string} name
   * @param {T} otherwise
   */
  constructor(database, name, otherwise) {
    this.#database = database;
    this.#name = name;
    /** @type {T} */
    this.value =
      inSession(() => JSON.parse(sessionStorage[`lm-playground/${name}`])) ?? database.settings.get(name) ?? otherwise;
    this.#keepInSession();
    // A phone ends a hidden page without a further event.
    for (const event of ["pagehide", "visibilitychange"]) addEventListener(event, () => this.#timer && this.#share());
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    this.#keepInSession();
    this.#timer ??= setTimeout(() => this.#share(), 400);
  }

  #keepInSession() {
    const key = `lm-playground/${this.#name}`;
    inSession(() => {
      // If the new value does not fit, the old one must not hide the database's.
      sessionStorage.removeItem(key);
      sessionStorage.setItem(key, JSON.stringify(this.value));
    });
  }

  #share() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#database.set(this.#name, this.value);
  }
}

/**
 * Session storage may be empty, full, or refused to a frame. The database's copy then serves.
 * @param {() => any} action
 */
export function inSession(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}
