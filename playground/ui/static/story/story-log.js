// A story is its first state and a log of changes. Each change is small, whatever the story's size.

/** @import {Change, Edit, Notes, Story, TurnSplice} from "../store/records.js" */
/** @import {Splice} from "../text/typing.js" */
/** @import {Step} from "./own-steps.js" */
import { crossed, fromTheEnd, withEdits } from "../text/merging.js";
import { difference } from "../text/typing.js";
import { OwnSteps, reversedNotes } from "./own-steps.js";

const PARAGRAPH = /(?<=[^\n])(?=\n+[^\n])/g;

const [TYPED, IMPORTED] = [-1, -2];

const lengthOf = (/** @type {string[]} */ turns) => turns.reduce((sum, { length }) => sum + length, 0);

export class StoryLog {
  /** @type {Change[]} */
  changes = [];
  /** @type {string[]} the opening, then each later turn */
  turns = [];
  /** @type {number[]} per turn, the id of the run that wrote it, or a negative number */
  authors = [];
  length = 0;
  notes = /** @type {Notes} */ ({});
  /** @type {string[]} per entry of the world info, a name that stays while it is edited and others come and go */
  entryIds = [];
  own = new OwnSteps();
  /** @type {Record<"undo" | "redo", Edit[]>} for changes that name no tab, whose Undo was shared by all */
  shared = { undo: [], redo: [] };
  /** @type {Step | null} */
  newest = null;

  /**
   * @param {Change[]} changes by rising id
   * @param {string} [tab] whose steps `own` holds, along with those that name no tab
   */
  constructor(changes, tab) {
    this.tab = tab;
    for (const change of changes) this.add(change);
  }

  get version() {
    return this.changes[this.changes.length - 1].id;
  }

  /** @returns {Story} */
  get story() {
    return { ...this.notes, prompt: this.turns[0] ?? "", actions: this.turns.slice(1) };
  }

  /**
   * The story as it was after that change.
   * @param {number} version
   */
  at(version) {
    return version === this.version
      ? this
      : new StoryLog(this.changes.filter(({ id }, place) => id <= version || !place));
  }

  /**
   * Add a change, or a later state of one that was still being typed. Every tab ends with the same story.
   * @param {Change} change
   */
  add(change) {
    if (change.id === this.newest?.change.id && !change.travel) this.retract();
    if (this.changes.length && change.id <= this.version) {
      const changes = [...this.changes.filter(({ id }) => id !== change.id), change].sort(
        (one, other) => one.id - other.id,
      );
      Object.assign(this, new StoryLog(changes, this.tab));
      return;
    }
    this.changes.push(change);
    this.newest = null;
    if (change.story) {
      const { prompt, actions, name: _, ...notes } = change.story;
      this.turns = prompt || actions.length ? [prompt, ...actions] : [];
      this.authors = this.turns.map(() => IMPORTED);
      this.length = lengthOf(this.turns);
      this.notes = notes;
      this.entryIds = notes.entries.map((_, place) => `${change.id}/${place}`);
      return;
    }
    const { travel, by } = change;
    const edit = travel && !by ? this.shared[travel].pop() : change;
    if (!edit) return;
    this.newest = { change, ...this.#apply(edit, change.id) };
    this.own.add(this.newest, !by || by === this.tab);
    if (by) return;
    if (!travel) this.shared.redo = [];
    this.shared[travel === "undo" ? "redo" : "undo"].push(this.newest.inverse);
  }

  /**
   * Add another tab's change. Returns what it did to the text.
   * @param {Change} change
   * @returns {Splice[]}
   */
  receive(change) {
    if (change.id > this.version) {
      this.add(change);
      return this.newest?.made ?? [];
    }
    const old = [...this.turns];
    this.add(change);
    const [now, most] = [this.turns, Math.min(old.length, this.turns.length)];
    let [front, back] = [0, 0];
    while (front < most && old[front] === now[front]) front++;
    while (back < most - front && old.at(-1 - back) === now.at(-1 - back)) back++;
    const [before, after] = [old, now].map((turns) => turns.slice(front, turns.length - back).join(""));
    const [offset, [made]] = [this.offsetOf(front), this.newest?.change === change ? this.newest.made : []];
    const caret = made ? Math.max(0, made.from + made.insert.length - offset) : Infinity;
    const { from, to, insert } = difference(before, after, caret);
    return [{ from: offset + from, to: offset + to, insert }];
  }

  /** Take the newest change out, so that a longer one can take its place. */
  retract() {
    const step = this.newest;
    if (!step) return;
    this.changes.pop();
    this.#apply(step.inverse, step.change.id);
    this.own.retract(step);
    if (!step.change.by) this.shared.undo.pop();
    this.newest = null;
  }

  /**
   * The edit that takes this tab's last step back, or does it again, and leaves what other tabs have done since.
   * @param {"undo" | "redo"} direction
   * @returns {Edit | undefined}
   */
  reversal(direction) {
    const step = this.own[direction].at(-1);
    if (!step) return undefined;
    const { inverse, back, since = [] } = step;
    if (!inverse.turns) return reversedNotes(step, this.notes, this.entryIds);
    if (!since.length) return inverse;
    const splices = fromTheEnd(crossed(back, since)[0]);
    if (!splices.length) return {};
    const from = Math.min(...splices.map((splice) => splice.from));
    const to = Math.min(this.length, Math.max(...splices.map((splice) => splice.to)));
    const inside = splices.map((splice) => ({ ...splice, from: splice.from - from, to: splice.to - from }));
    const turns = this.typed({ from, to, insert: withEdits(this.slice(from, to), inside) });
    return splices.length > 1 ? { turns, splices } : { turns };
  }

  /**
   * How many characters stand before a turn. It counts from the nearer end.
   * @param {number} turn
   */
  offsetOf(turn) {
    const { turns } = this;
    return turn < turns.length / 2 ? lengthOf(turns.slice(0, turn)) : this.length - lengthOf(turns.slice(turn));
  }

  /**
   * The turn that a place inside the text lies in or begins, and how many of its characters stand before the place.
   * @param {number} place
   */
  locate(place) {
    let [turn, cut] = [0, place];
    while (turn < this.turns.length && cut >= this.turns[turn].length) cut -= this.turns[turn++].length;
    return { turn, cut };
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  slice(from, to) {
    let [text, offset] = ["", 0];
    for (const turn of this.turns) {
      if (offset >= to) break;
      if (offset + turn.length > from) text += turn.slice(Math.max(0, from - offset), to - offset);
      offset += turn.length;
    }
    return text;
  }

  /**
   * An edit of the text as one of the turns. Untouched turns stay apart, and each new paragraph is a turn.
   * @param {Splice} splice
   * @returns {TurnSplice}
   */
  typed({ from, to, insert }) {
    let [at, start] = [0, 0];
    // At a boundary, typing belongs to the turn before it and deleting to the one after.
    while (at < this.turns.length - 1 && start + this.turns[at].length < from + (to > from ? 1 : 0))
      start += this.turns[at++].length;
    let [count, end] = [0, start];
    while (at + count < this.turns.length && (!count || end < to)) end += this.turns[at + count++].length;
    if (from === end && to === end && at + count === this.turns.length && this.authors.at(-1) !== TYPED)
      [at, count, start] = [at + count, 0, end];
    const old = this.turns.slice(at, at + count);
    const before = (old[0] ?? "").slice(0, from - start);
    const after = count ? old[count - 1].slice(old[count - 1].length - (end - to)) : "";
    const text = before + insert + after;
    // A paragraph begins with its first letter, so line breaks typed just before count too.
    let first = before.length;
    while (first > 0 && before[first - 1] === "\n") first--;
    const lead = Math.max(0, first - 1);
    const cuts = insert
      ? [...text.slice(lead, before.length + insert.length + 1).matchAll(PARAGRAPH)].map(({ index }) => lead + index)
      : [];
    const bounds = [
      0,
      ...cuts.filter((cut) => cut < before.length + insert.length),
      ...(count > 1 && after ? [before.length + insert.length] : []),
      text.length,
    ];
    const added = bounds
      .slice(1)
      .map((bound, place) => text.slice(bounds[place], bound))
      .filter(Boolean);
    return trimmed(at, old, added, before.length);
  }

  /**
   * A run's text as a turn of its own. Inside a turn, it parts that in two.
   * @param {string} text
   * @param {number} run
   * @param {{replaces?: number, place?: number}} where a turn or a place in the text; otherwise it comes last
   * @returns {Edit & {run: number}}
   */
  written(text, run, { replaces = -1, place = Infinity } = {}) {
    const whole = { count: 0, added: [text], head: 0, tail: 0 };
    if (replaces >= 0) return { run, turns: { ...whole, at: replaces, count: 1 } };
    // Past the end, so that it comes last even if another tab has just added a turn.
    if (place >= this.length) return { run, turns: { ...whole, at: Number.MAX_SAFE_INTEGER } };
    const { turn: at, cut } = this.locate(place);
    if (!cut) return { run, turns: { ...whole, at } };
    const turns = { at, count: 1, added: ["", text, ""], head: cut, tail: this.turns[at].length - cut };
    return { run, turns, authors: [this.authors[at], run, this.authors[at]] };
  }

  /**
   * @param {Edit & {run?: number}} edit
   * @param {number} id of its change
   * @returns {Omit<Step, "change">}
   */
  #apply({ turns, splices, fields, entries, run, authors, unset = [] }, id) {
    if (turns) {
      const at = Math.min(turns.at, this.turns.length);
      const [old, oldAuthors] = [this.turns.slice(at, at + turns.count), this.authors.slice(at, at + turns.count)];
      const added = [...turns.added];
      let [head, tail] = [0, 0];
      if (old.length && added.length) {
        const last = old[old.length - 1];
        [head, tail] = [Math.min(turns.head, old[0].length), Math.min(turns.tail, last.length)];
        added[0] = old[0].slice(0, head) + added[0];
        added[added.length - 1] += last.slice(last.length - tail);
      }
      const heir = (/** @type {number} */ place) =>
        place ? old.length > 1 && place === added.length - 1 && oldAuthors.at(-1) : oldAuthors[0];
      const from = this.offsetOf(at) + head;
      const [gone, insert] = [old, added].map((each) => each.join("").slice(head, lengthOf(each) - tail));
      // They run from the end of the text to its start, so none has moved what a later one removes.
      const spelt = splices
        ?.map(({ from, to, insert }) => ({ from, to: from + insert.length, insert: this.slice(from, to) }))
        .reverse();
      this.length += lengthOf(added) - lengthOf(old);
      this.turns = replaced(this.turns, at, old.length, added);
      this.authors = replaced(
        this.authors,
        at,
        old.length,
        added.map((_, place) => authors?.[place] ?? run ?? (heir(place) || TYPED)),
      );
      const back = spelt ?? [{ from, to: from + insert.length, insert: gone }];
      return {
        inverse: { turns: trimmed(at, added, old, head), authors: oldAuthors, ...(spelt && { splices: spelt }) },
        made: splices ?? [{ from, to: from + gone.length, insert }],
        back,
      };
    }
    /** @type {Omit<Step, "change">} */
    const step = { inverse: {}, made: [], back: [] };
    if (entries) {
      const { at, count, added } = entries;
      const [old, ids] = [this.notes.entries, this.entryIds.slice(at, at + count)];
      step.entryIds =
        entries.ids ?? added.map((_, place) => (count === added.length && ids[place]) || `${id}/${place}`);
      this.notes = { ...this.notes, entries: replaced([...old], at, count, added) };
      this.entryIds = replaced(this.entryIds, at, count, step.entryIds);
      step.inverse.entries = { at, count: added.length, added: old.slice(at, at + count), ids };
    }
    const values = { ...fields, ...Object.fromEntries(unset.map((name) => [name, undefined])) };
    if (fields) {
      const old = /** @type {Record<string, unknown>} */ (this.notes);
      this.notes = { ...this.notes, ...values };
      step.inverse.fields = Object.fromEntries(Object.keys(values).map((name) => [name, old[name]]));
    }
    return { ...step, left: { fields: values, entries } };
  }
}

/**
 * Like `splice`, which cannot take a whole book as arguments. It may change the list in place.
 * @template T
 * @param {T[]} list
 * @param {number} at
 * @param {number} count
 * @param {T[]} added
 */
function replaced(list, at, count, added) {
  if (added.length > 1000) return list.slice(0, at).concat(added, list.slice(at + count));
  list.splice(at, count, ...added);
  return list;
}

/**
 * The splice from some turns to others, without what they share at either end.
 * @param {number} at
 * @param {string[]} old
 * @param {string[]} turns
 * @param {number} most where the edit began, which repeated letters would blur
 * @returns {TurnSplice}
 */
function trimmed(at, old, turns, most) {
  const added = [...turns];
  let [head, tail] = [0, 0];
  if (old.length && added.length) {
    while (head < Math.min(most, old[0].length) && old[0].charCodeAt(head) === added[0].charCodeAt(head)) head++;
    added[0] = added[0].slice(head);
    const [was, is] = [old.length > 1 ? old[old.length - 1] : old[0].slice(head), added[added.length - 1]];
    while (tail < was.length && was.charCodeAt(was.length - 1 - tail) === is.charCodeAt(is.length - 1 - tail)) tail++;
    added[added.length - 1] = is.slice(0, is.length - tail);
  }
  return { at, count: old.length, added, head, tail };
}
