// One tab's Undo and Redo in a story. Each step learns of the other tabs' edits only when its turn comes.

/** @import {Change, Edit, Entry, Notes} from "../store/records.js" */
/** @import {Splice} from "../text/typing.js" */
import { crossed, merged } from "../text/merging.js";

/**
 * @typedef {object} Step
 * @property {Change} change
 * @property {Edit} inverse exact, for the story as the change left it
 * @property {Splice[]} made what it did to the text
 * @property {Splice[]} back and what takes that back
 * @property {Edit} [left] what it put in the notes
 * @property {string[]} [entryIds] of the entries among that
 * @property {Splice[]} [since] what other tabs have done to the text that it left
 */

export class OwnSteps {
  /** @type {Step[]} */
  undo = [];
  /** @type {Step[]} */
  redo = [];

  /**
   * @param {Step} step
   * @param {boolean} isOwn
   */
  add(step, isOwn) {
    const { travel } = step.change;
    if (!isOwn) {
      for (const stack of [this.undo, this.redo]) tell(stack, step.made);
      return;
    }
    const taken = travel && this[travel].pop();
    if (taken) tell(this[travel], crossed(taken.back, taken.since ?? [])[1]);
    if (!travel) this.redo = [];
    this[travel === "undo" ? "redo" : "undo"].push(step);
  }

  /** @param {Step} step the newest, which was still being typed */
  retract(step) {
    if (this.undo.at(-1) === step) this.undo.pop();
    else for (const stack of [this.undo, this.redo]) if (step.made.length) stack.at(-1)?.since?.pop();
  }
}

/**
 * The edit that takes a step in the notes back, wherever its entries now stand.
 * @param {Step} step
 * @param {Notes} notes
 * @param {string[]} ids of the entries
 * @returns {Edit}
 */
export function reversedNotes({ inverse, left = {}, entryIds = [] }, notes, ids) {
  /** @type {Edit} */
  const edit = {};
  if (inverse.fields) {
    const [was, now] = /** @type {Record<string, unknown>[]} */ ([left.fields, notes]);
    const values = Object.entries(inverse.fields).map(([name, old]) => [name, merged(was[name], old, now[name])]);
    const unset = values.flatMap(([name, value]) => (value === undefined ? [name] : []));
    edit.fields = Object.fromEntries(values.filter(([, value]) => value !== undefined));
    if (unset.length) edit.unset = unset;
  }
  if (!inverse.entries) return edit;
  const { at, added: old, ids: oldIds = [] } = inverse.entries;
  const made = new Map(entryIds.map((id, place) => [id, left.entries?.added[place]]));
  const earlier = new Map(oldIds.map((id, place) => [id, old[place]]));
  const first = ids.findIndex((id) => made.has(id));
  const from = first < 0 ? Math.min(at, ids.length) : first;
  const to = Math.max(from, ids.findLastIndex((id) => made.has(id)) + 1);
  /** @type {[string, Entry][]} */
  const entries = [...earlier].filter(([id]) => !made.has(id) && !ids.includes(id));
  for (let place = from; place < to; place++) {
    const [id, entry] = [ids[place], notes.entries[place]];
    if (earlier.has(id)) entries.push([id, merged(made.get(id), earlier.get(id), entry)]);
    // One that the step added stays if another tab has written in it.
    else if (JSON.stringify(made.get(id)) !== JSON.stringify(entry)) entries.push([id, entry]);
  }
  const splice = { at: from, count: to - from, added: entries.map(([, entry]) => entry) };
  return { ...edit, entries: { ...splice, ids: entries.map(([id]) => id) } };
}

/**
 * @param {Step[]} stack
 * @param {Splice[]} splices
 */
function tell(stack, splices) {
  const top = stack.at(-1);
  if (!top) return;
  top.since ??= [];
  for (const splice of splices) top.since.push(splice);
}
