// The best induction score at each snapshot, which shows when a model learns to copy from its context.

import { picture, saveButtons } from "../charts/chart.js";
import { button, el, fill, Messages, refill } from "../shared/dom.js";
import { Channel } from "../shared/server.js";
import { stepCurve } from "./step-curve.js";

const [COPIES, LEVELS] = [0.3, [0, 0.5, 1]];
const MEANING = "A head's score is its attention to what followed the same token before, on random text that repeats.";

/** @typedef {{step: number, model: string}} Stop */
/** @typedef {{step: number, head: string, score: number}} Best */
/** @typedef {{model: string, stop: Stop, others: Stop[], axis: Parameters<typeof stepCurve>[2]}} Shown */

/** @param {Best[]} bests by step */
export function inductionFinding(bests) {
  const [first, last] = [bests.find(({ score }) => score >= COPIES), bests.at(-1)];
  const at = (/** @type {Best} */ { step }) => `step ${step.toLocaleString("en")}`;
  if (!last) return "An induction head copies what followed a token last time; none has been looked for yet.";
  if (!first) return `No induction head so far: at ${at(last)} the best score is ${last.score.toFixed(2)}.`;
  return `Of the steps measured, ${at(first)} is the first with an induction head: ${first.head} scores ${first.score.toFixed(2)}.`;
}

export class Induction {
  #finding = el("p", { "aria-live": "polite" });
  #chart = el("div");
  #footer = el("footer");
  #messages = new Messages();
  element = el(".induction", {}, this.#finding, this.#chart, this.#footer, this.#messages.element);
  #channel = new Channel();
  /** @type {Map<number, Best>} */
  #bests = new Map();
  /** @type {Shown | null} */
  #shown = null;
  /** @type {Stop[] | null} those that are being measured */
  #walk = null;
  #isMetered = false;
  #moved;

  /** @param {() => void} moved called if training has gone on since the steps were listed */
  constructor(moved) {
    this.#moved = moved;
  }

  clear() {
    this.#stop();
    this.#bests.clear();
    this.#messages.show();
  }

  /** @param {Shown} shown `others` are the stops that can be measured without a download */
  draw(shown) {
    this.#shown = shown;
    const bests = [...this.#bests.values()].sort((one, other) => one.step - other.step);
    const names = { title: "Best induction score", subtitle: shown.model, levels: LEVELS };
    const chart = stepCurve(
      names,
      [{ name: "Best head", points: bests.map(({ step, score }) => [step, score]) }],
      shown.axis,
    );
    fill(this.#finding, inductionFinding(bests));
    fill(this.#chart, picture(chart, Math.max(280, this.#chart.clientWidth), 150));
    // On ZeroGPU a click is worth one call.
    const left = (this.#isMetered ? [shown.stop] : shown.others).filter(({ step }) => !this.#bests.has(step));
    const [key, action] = [
      { "data-key": "measure" },
      this.#isMetered || shown.others.length === 1 ? "Measure this step" : "Measure every step",
    ];
    const stop = () => {
      this.#stop();
      this.draw(shown);
    };
    refill(
      this.#footer,
      this.#walk
        ? button("Stop measuring", stop, key)
        : left.length > 0 && button(action, () => this.measure(left, true), key),
      saveButtons("Induction curve", () => chart),
      el("span.hint", {}, MEANING),
    );
  }

  /** Measure these stops in turn, unless others are under way. Only a click may spend GPU quota. */
  measure = this.#messages.guard(async (/** @type {Stop[]} */ stops, /** @type {boolean} */ isClick) => {
    if (this.#walk) return;
    this.#walk = stops;
    this.#messages.show();
    try {
      for (const { step, model } of stops) {
        if (this.#walk !== stops || this.#bests.has(step)) continue;
        if (this.#shown) this.draw(this.#shown);
        const found = (/** @type {{scores: Record<string, number[]>}} */ { scores }) => {
          const [head, [score]] = Object.entries(scores).reduce((best, one) => (one[1][0] > best[1][0] ? one : best));
          this.#bests.set(step, { step, head, score });
        };
        const costs = () => {
          this.#isMetered = true;
        };
        await this.#channel.follow(
          "snapshot-scores",
          { model, step, may_spend: isClick },
          { found, costs, moved: this.#moved },
        );
      }
    } finally {
      if (this.#walk === stops) this.#walk = null;
      if (this.#shown) this.draw(this.#shown);
    }
  });

  #stop() {
    this.#walk = null;
    this.#channel.stop();
  }
}
