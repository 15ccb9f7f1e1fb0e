// The part of a story that the editor holds. A text box with a whole book in it would lag on every key.

/** @import {Piece} from "../text/tree.js" */
/** @import {Splice} from "../text/typing.js" */
/** @import {OpenStory} from "./open-story.js" */
import { button, el, enable, fill } from "../shared/dom.js";
import { placeAfter } from "../text/merging.js";
import { spliced, textOf } from "../text/tree.js";
import { difference } from "../text/typing.js";

const SIZE = 20_000; // characters

export class StoryWindow {
  start = 0;
  /** How many characters follow it, so that typing leaves both edges where they are in the text. */
  after = 0;
  #story;
  #onMove;
  #place = el("span.hint", { role: "status" });
  #search = el("input", { type: "search", placeholder: "Find…", "aria-label": "Find in the story" });
  #found = -1;
  #buttons;

  /**
   * @param {() => OpenStory} story
   * @param {(found?: {from: number, to: number}) => void} onMove
   */
  constructor(story, onMove) {
    this.#story = story;
    this.#onMove = onMove;
    const go = (/** @type {string} */ name, /** @type {() => number} */ offset) =>
      button(name, () => {
        this.moveTo(offset());
        onMove();
      });
    this.#buttons = [
      go("Start", () => 0),
      go("Earlier", () => this.start - SIZE * 0.9),
      go("Later", () => this.start + SIZE * 0.9),
      go("End", () => Infinity),
    ];
    this.#search.addEventListener("keydown", ({ key }) => key === "Enter" && this.#find());
    this.element = el(".toolbar.pager", {}, this.#buttons, this.#place, el("span.spacer"), this.#search);
  }

  /** @param {number} offset where it should begin */
  moveTo(offset) {
    const { log } = this.#story();
    const { length } = log;
    const lineAfter = (/** @type {number} */ place) => {
      const ahead = log.slice(place, place + 1000);
      return place + (ahead.indexOf("\n") + 1 || Number(/^[\udc00-\udfff]/.test(ahead)));
    };
    const start = length <= 2 * SIZE ? 0 : Math.max(0, Math.min(offset, length - SIZE));
    this.start = start && lineAfter(start);
    this.after = length <= 2 * SIZE || start + SIZE >= length ? 0 : length - lineAfter(start + SIZE);
  }

  /** @param {number} offset */
  include(offset) {
    if (offset < this.start || offset > this.#story().log.length - this.after) this.moveTo(offset - SIZE / 2);
  }

  /**
   * Keep to the same words when another tab has changed the story.
   * @param {Splice[]} splices
   * @param {number} length of the story before them
   * @param {number} caret in the story as it is now
   */
  follow(splices, length, caret) {
    const now = this.#story().log.length;
    this.start = placeAfter(this.start, splices);
    if (this.after) this.after = now - placeAfter(length - this.after, splices);
    if (now - this.after - this.start > 3 * SIZE) this.moveTo(caret - SIZE / 2);
  }

  /**
   * What it holds, with the model's turns as their tokens.
   * @returns {Piece[]}
   */
  pieces() {
    const story = this.#story();
    const { turns, authors, length } = story.log;
    const size = length - this.after - this.start;
    if (size > 3 * SIZE || (size <= 0 && length > 0) || (length <= 2 * SIZE && size < length))
      this.moveTo(this.after ? this.start : Infinity);
    const end = length - this.after;
    this.#drawPager(end, length);
    /** @type {Piece[]} */
    const pieces = [];
    for (let turn = 0, offset = 0; turn < turns.length && offset < end; offset += turns[turn++].length) {
      if (offset + turns[turn].length <= this.start) continue;
      const text = turns[turn].slice(Math.max(0, this.start - offset), end - offset);
      const run = story.tree.nodes.get(authors[turn]);
      const own = run?.type === "run" ? story.piecesOf(run) : [{ text }];
      const written = textOf(own);
      const edit = written === text ? null : difference(written, text, written.startsWith(text) ? Infinity : 0);
      pieces.push(...(edit ? spliced(own, { base: written.length, ...edit }) : own));
    }
    return pieces;
  }

  /**
   * @param {number} end
   * @param {number} length
   */
  #drawPager(end, length) {
    this.element.hidden = !this.start && !this.after;
    if (this.element.hidden) return;
    for (const [index, control] of this.#buttons.entries())
      enable(control, index < 2 ? this.start > 0 : this.after > 0);
    const [from, to, all] = [this.start + 1, end, length].map((number) => number.toLocaleString("en"));
    this.#place.ariaLive = "off";
    fill(this.#place, `Characters ${from} to ${to} of ${all}`);
  }

  #find() {
    const [query, text] = [this.#search.value, this.#story().log.turns.join("")];
    const pattern = new RegExp(
      query.replace(/[^\p{L}\p{N}\s]/gu, (sign) => `\\u{${sign.codePointAt(0)?.toString(16)}}`),
      "giu",
    );
    pattern.lastIndex = this.#found + 1;
    const match = query ? (pattern.exec(text) ?? pattern.exec(text)) : null; // the second search starts from the top
    this.#found = match?.index ?? -1;
    if (!match) return void fill(this.#place, "Not found.");
    this.moveTo(match.index - SIZE / 4);
    this.#onMove({ from: match.index - this.start, to: match.index + match[0].length - this.start });
  }
}
