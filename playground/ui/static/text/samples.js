// A card for each sample of a run that has several.

/** @import {Node, RunNode} from "../store/records.js" */
/** @import {Tree} from "./tree.js" */
/** @import {Selection} from "./writer.js" */
import { Answers } from "../forks/answers.js";
import { button, el, fill } from "../shared/dom.js";
import { isBeamSearch } from "./replay.js";
import { TokenText } from "./token-text.js";
import { piecesOfRuns } from "./tree.js";

export class Samples {
  element = el(".samples");
  answers = new Answers();
  /** @type {Map<RunNode, {text: TokenText, card: HTMLElement, chooser: HTMLElement}>} */
  #cards = new Map();
  #choose;

  /** @param {(run: RunNode, offset?: number) => void} choose with the token that was clicked, if one was */
  constructor(choose) {
    this.#choose = choose;
  }

  /**
   * @param {Tree} tree
   * @param {Node | null} node
   */
  draw(tree, node) {
    this.answers.draw(tree, node);
    const batch = node?.type === "run" ? tree.batch(node) : [];
    const samples = batch.length > 1 ? batch : [];
    if (samples.length !== this.#cards.size || samples.some((sample) => !this.#cards.has(sample))) {
      this.#cards = new Map(samples.map((sample, index) => [sample, this.#card(sample, index)]));
      fill(
        this.element,
        [...this.#cards.values()].map(({ card }) => card),
      );
    }
    for (const [sample, { text, card, chooser }] of this.#cards) {
      text.draw(piecesOfRuns(tree.chain(sample).runs).slice(sample.start));
      const label = card.classList.toggle("chosen", sample === node) ? "✓ Chosen" : "Choose";
      if (chooser.textContent !== label) fill(chooser, label);
    }
  }

  /** @param {Selection} selection */
  mark(selection) {
    for (const [run, { text }] of this.#cards)
      text.select(selection !== "next" && selection?.run === run ? selection.place - run.start : null);
  }

  /**
   * @param {RunNode} run
   * @param {number} index
   */
  #card(run, index) {
    const name = `${isBeamSearch(run) ? "Beam" : "Sample"} ${index + 1}`;
    const text = new TokenText(name, (offset) => this.#choose(run, offset));
    const chooser = button("", () => this.#choose(run));
    return { text, chooser, card: el(".sample", {}, el("header", {}, name, chooser), text.element) };
  }
}
