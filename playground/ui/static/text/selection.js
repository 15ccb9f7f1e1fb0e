// The selected token of a written text: its mark, stepping to its neighbours, and asking "why this token?".

/** @import {RunNode} from "../store/records.js" */
/** @import {Position, Why} from "../why/why.js" */
/** @import {Surface} from "./surface.js" */
/** @import {Piece, Tree} from "./tree.js" */
/** @import {Selection, WriterHost} from "./writer.js" */
import { stateAfter } from "../store/records.js";

/**
 * @typedef {object} SelectorOwner
 * @property {Surface} surface
 * @property {Why} why
 * @property {() => Tree} tree the one that is drawn
 * @property {() => boolean} isBusy whether a run is writing
 * @property {(selection: Selection) => void} mark show it in the views beside the surface
 */

export class Selector {
  /** @type {Selection} */
  current = null;
  #owner;
  #host;
  /** @type {Piece[]} the text elsewhere on the page from which a token was last selected */
  #elsewhere = [];
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #pause;

  /**
   * @param {SelectorOwner} owner
   * @param {WriterHost} host
   */
  constructor(owner, host) {
    this.#owner = owner;
    this.#host = host;
  }

  /**
   * Select a token of the same tree that is not on the surface.
   * @param {RunNode} run
   * @param {number} place
   * @param {Piece[]} pieces of the text that holds it, to step through
   * @param {boolean} isAsked whether that may spend GPU quota
   */
  select(run, place, pieces, isAsked) {
    [this.current, this.#elsewhere] = [{ run, place }, pieces];
    this.inspect(isAsked, !isAsked);
  }

  /** @param {number} place */
  selectPiece(place) {
    const { run, place: own } = this.#owner.surface.pieces[place] ?? {};
    this.current = run && own !== undefined ? { run, place: own } : this.#host.next && "next";
    this.inspect(Boolean(run) || place === this.#owner.surface.pieces.length, false);
  }

  /** @param {number} by */
  step(by) {
    const { pieces } = this.#owner.surface;
    const other = this.#selectedPiece() === null ? this.#selectedPiece(this.#elsewhere) : null;
    if (other !== null) {
      const rest = by < 0 ? this.#elsewhere.slice(0, other).reverse() : this.#elsewhere.slice(other + 1);
      const { run, place } = rest.find(({ token }) => token) ?? {};
      return run && place !== undefined ? this.select(run, place, this.#elsewhere, true) : undefined;
    }
    let place = (this.#selectedPiece() ?? pieces.length) + by;
    while (pieces[place] && !pieces[place].token) place += by;
    if (place < 0 || (place >= pieces.length && !this.#host.next)) return;
    this.selectPiece(Math.min(place, pieces.length));
    this.mark(true);
  }

  #selectedPiece(pieces = this.#owner.surface.pieces) {
    const selection = this.current;
    if (selection === null || selection === "next") return selection && pieces.length;
    const place = pieces.findLastIndex(({ run, place }) => run?.id === selection.run.id && place === selection.place);
    return place < 0 ? null : place;
  }

  /** @param {boolean} scroll */
  mark(scroll) {
    const selection = this.current;
    this.#owner.surface.select(this.#selectedPiece(), scroll);
    this.#host.marked?.(selection);
    this.#owner.mark(selection);
  }

  /**
   * @param {boolean} clicked whether the user asked, which may spend their GPU quota
   * @param {boolean} scroll
   */
  inspect(clicked, scroll = clicked) {
    const selection = this.current;
    clearTimeout(this.#pause);
    this.mark(scroll);
    if (selection === null || selection === "next")
      return this.#owner.why.show(selection && !this.#owner.isBusy() ? (this.#host.next?.() ?? null) : null, clicked);
    this.#owner.why.show(this.positionOf(selection.run, selection.place), clicked);
  }

  /** Inspect the selection once typing pauses. */
  inspectSoon() {
    clearTimeout(this.#pause);
    this.#owner.why.markOutdated();
    this.#pause = setTimeout(() => this.inspect(false), 350);
  }

  /**
   * @param {RunNode} run
   * @param {number} place
   * @returns {Position}
   */
  positionOf(run, place, tree = this.#owner.tree()) {
    const tokens = tree.tokens(run);
    const { story, mayBranch } = this.#host.contextOf(run);
    const written = tokens.slice(0, place).map(({ id }) => id);
    const beams = run.search ?? tree.batch(run)[0].search;
    return {
      ...{ run, place, token: tokens[place], story, beams, mayBranch: mayBranch && !this.#owner.isBusy() },
      order: {
        model: run.model,
        ...tree.context(run),
        written,
        sample: run.sample,
        state: stateAfter(tokens[place - 1]),
      },
      defaults: { seed: run.seed },
      fixed: { token_healing: run.knobs.token_healing },
      isStale: this.#owner.surface.pieces[this.#selectedPiece() ?? -1]?.stale,
    };
  }
}
