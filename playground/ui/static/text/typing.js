// What a keystroke changed, and which keystrokes make one step for Undo.

/** @typedef {{from: number, to: number, insert: string}} Splice */

const PAUSE_MS = 2000;
const LONGEST_BURST = 60; // characters, after which the next space begins a new step
const isLowSurrogate = (/** @type {string} */ text, /** @type {number} */ place) =>
  (text.charCodeAt(place) & 0xfc00) === 0xdc00;

/** @param {KeyboardEvent} event */
export function commandOf({ key = "", ctrlKey, metaKey, altKey, shiftKey }) {
  const name = (ctrlKey || metaKey) && !altKey ? key.toLowerCase() : "";
  if (name === "enter") return shiftKey ? "submitHere" : "submit";
  if (name === "z" && !shiftKey) return "undo";
  return name === "z" || name === "y" ? "redo" : null;
}

/**
 * The one stretch in which two texts differ. The caret settles where, as in typing a second "l" into "helo".
 * @param {string} before
 * @param {string} after
 * @returns {Splice}
 */
export function difference(before, after, caret = 0) {
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  const growTail = (/** @type {number} */ most) => {
    while (tail < most && before[before.length - 1 - tail] === after[after.length - 1 - tail]) tail++;
  };
  growTail(Math.min(shorter, after.length - caret));
  while (head < shorter - tail && before[head] === after[head]) head++;
  growTail(shorter - head);
  if (head && (isLowSurrogate(before, head) || isLowSurrogate(after, head))) head--;
  if (tail && isLowSurrogate(after, after.length - tail)) tail--;
  return { from: head, to: before.length - tail, insert: after.slice(head, after.length - tail) };
}

/**
 * Two splices as one, if the second goes on typing or goes on deleting. Deleting never joins typing, which it would erase.
 * @param {Splice} first
 * @param {Splice} next
 * @returns {Splice | null}
 */
export function joined(first, next) {
  if (first.insert) {
    const goesOn = next.from === next.to && next.from === first.from + first.insert.length;
    const isLong = first.insert.length + next.insert.length > LONGEST_BURST && /\s/.test(next.insert);
    return goesOn && !isLong && !next.insert.includes("\n") ? { ...first, insert: first.insert + next.insert } : null;
  }
  if (next.insert) return null;
  if (next.to === first.from) return { ...first, from: next.from };
  return next.from === first.from ? { ...first, to: first.to + next.to - next.from } : null;
}

/**
 * The step that is still being typed. It ends at a pause, and when another tab may have seen it.
 * @template T
 */
export class Burst {
  /** @type {T | null} */
  #step = null;
  #time = 0;

  constructor() {
    globalThis.addEventListener?.("blur", () => this.end());
  }

  get step() {
    return performance.now() - this.#time < PAUSE_MS ? this.#step : null;
  }

  /** @param {T} step */
  extend(step) {
    this.#step = step;
    this.#time = performance.now();
  }

  end() {
    this.#step = null;
  }
}
