// "What if it had said…": activation patching against an edited copy of the text, and the way on to its circuit.

/** @import {Answer} from "../inside/findings.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Found} from "./analysis.js" */
/** @import {Circuits} from "./circuit.js" */
import { saveButtons } from "../charts/chart.js";
import { heatmap } from "../charts/heatmap.js";
import { largest, listed, nameOf, partLinks, signed, titled } from "../inside/findings.js";
import { Grid, gridChart } from "../inside/grid.js";
import { button, el, fill, refill } from "../shared/dom.js";
import { isSaved, storedRequests } from "../shared/server.js";
import { without } from "../text/replay.js";
import { Analysis } from "./analysis.js";
import { CircuitView } from "./circuit.js";
import { Closer } from "./closer.js";
import { figure } from "./figure.js";
import { arrival, share, suggestion } from "./reading.js";

/**
 * The position that "Inside the model" shows.
 * @typedef {object} Context
 * @property {{model: string, knobs: Knobs}} question
 * @property {Answer} answer
 * @property {string} subtitle
 * @property {string[]} off
 */
/**
 * @typedef {object} Patched
 * @property {object} request
 * @property {string} subtitle
 * @property {{layers: number, heads: number}} size
 * @property {string} token
 * @property {string} rival
 * @property {number[]} leads after the text, and after the copy
 * @property {string[]} words
 * @property {string[]} changed the copy's words
 * @property {number} first position at which the two differ
 * @property {number[][]} byWord from that position on, by layer
 */

const INVITATION = "Change a word in this copy, and see which parts carry the difference to the answer.";
const METHOD =
  "Each cell is a run of the changed text in which that part alone gets its output from the original: activation patching.";

export class WhatIf {
  #heading = el("h3", { tabindex: -1 }, "What if it had said…");
  #copy = el("textarea", { rows: 2, onkeydown: (event) => this.#submitOnEnter(event) });
  #suggested = el("span");
  #finding = el("p.finding", { role: "status" });
  #pointer = el("p.pointer");
  #footer = el("footer");
  #grid;
  #parts;
  #byWord = el(".by-word");
  #next = el(".toolbar");
  #results = el(".results");
  /** @type {Analysis<Patched>} */
  #patching = new Analysis("what-if", () => this.#draw());
  /** @type {Analysis<Circuits>} */
  #search = new Analysis("circuits", () => this.#drawCircuit());
  #circuit = new CircuitView((name) => this.#choose(name));
  #closer;
  element = el("section.what-if", { "aria-label": "What if it had said…" });
  /** @type {Context | null} as it is without ablation and steering, so that switching a part off keeps the results */
  #intact = null;
  #key = "";
  /** @type {number | undefined} */
  #versus;
  /** @type {string | null} */
  #chosen = null;

  /** @param {(name: string) => void} toggle switches a part off or on */
  constructor(toggle) {
    const choose = (/** @type {string} */ name) => this.#choose(name);
    const host = { point: (/** @type {string | null} */ name) => this.#point(name), toggle: choose };
    this.#grid = new Grid("Share of the gap, by part", {
      ...host,
      choose: (name, isTap) => (isTap ? choose : host.point)(name),
    });
    this.#parts = el(".parts", {}, el(".scroller", {}, this.#grid.element), this.#pointer, this.#footer);
    this.#closer = new Closer(toggle);
    const compare = button("Compare the two", () => this.#compare());
    const form = el(".form-row.needs-model", {}, el("label.field", {}, el("span", {}, INVITATION), this.#copy));
    fill(
      this.element,
      [
        this.#heading,
        form,
        el(".toolbar.needs-model", {}, compare, this.#suggested),
        this.#patching.element,
        this.#results,
      ],
      [this.#next, this.#search.element, this.#circuit.element],
    );
  }

  open() {
    this.element.scrollIntoView({ block: "start" });
    this.#heading.focus({ preventScroll: true });
  }

  /**
   * @param {Context} context
   * @param {string[]} rivals the likeliest first
   * @param {boolean} isRivalChosen if not, the rival is what the model says after the changed text
   * @param {string[]} interventions the knobs that change the model
   */
  show({ question, answer, off }, rivals, isRivalChosen, interventions) {
    const intact = { ...question, knobs: without(question.knobs, interventions) };
    const subtitle = `${question.model}${intact.knobs.start_token ? " · Start token" : ""} · intact`;
    this.#intact = { question: intact, answer, subtitle, off };
    this.#versus = isRivalChosen ? answer.versus.id : undefined;
    const key = JSON.stringify([intact, answer.token.id]);
    if (key !== this.#key) {
      [this.#key, this.#chosen, this.#copy.value] = [key, null, answer.words.join("")];
      requestAnimationFrame(() => this.#copy.scrollTo(0, this.#copy.scrollHeight));
      for (const analysis of [this.#patching, this.#search]) analysis.clear();
      this.#showStored(storedRequests("what-if", { ...intact, token: answer.token.id })?.[0]);
    }
    const idea = suggestion(answer.words, answer.token.text, [
      ...(isRivalChosen ? [answer.versus.text] : []),
      ...rivals,
    ]);
    const take = () => {
      this.#copy.value = idea?.text ?? "";
      this.#compare();
    };
    refill(
      this.#suggested,
      idea && button(`Try “${idea.to.trim()}” for the last “${idea.from.trim()}”`, take, { class: "chip" }),
    );
    this.#draw();
  }

  /** @param {Record<string, any> | undefined} asked of the model before this file was saved */
  #showStored(asked) {
    if (!asked) return;
    [this.#copy.value, this.#versus] = [asked.contrast, asked.versus];
    fill(this.#heading, `What if it had said “${asked.contrast}”`);
    this.#compare();
  }

  /** What a link keeps of it, once the two texts are compared. */
  get shown() {
    const { request } = /** @type {{request?: {contrast: string, versus?: number}}} */ (this.#patching.record ?? {});
    const view = this.#search.record ? "circuit" : "what-if";
    return request && { view, contrast: request.contrast, rival: request.versus };
  }

  /**
   * Compare with this text, as a link or a lesson asks. Resolves once the results are there.
   * @param {string} contrast
   * @param {boolean} withCircuit
   */
  async restore(contrast, withCircuit) {
    this.#copy.value = contrast;
    this.#compare();
    this.open();
    await this.#patching.ended;
    if (!withCircuit || !this.#patching.record?.leads) return;
    this.#findCircuit();
    await this.#search.ended;
  }

  /** @param {KeyboardEvent} event */
  #submitOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.#compare();
  }

  #compare() {
    if (!this.#intact) return;
    const [{ question, answer, subtitle }, before] = [this.#intact, this.#patching.record];
    const request = { ...question, token: answer.token.id, versus: this.#versus, contrast: this.#copy.value };
    const size = { layers: answer.layers, heads: answer.heads };
    this.#patching.ask(request, { request, subtitle, size, token: answer.token.text }, true);
    if (this.#patching.record !== before) this.#search.clear();
    this.#draw();
  }

  #findCircuit() {
    const record = /** @type {Patched} */ (this.#patching.record);
    const to = `${nameOf(record.token)} over ${nameOf(record.rival)}`;
    this.#search.ask(record.request, { names: { subtitle: subtitleOf(record), from: changeOf(record), to } }, true);
    this.#drawCircuit();
  }

  #draw() {
    const record = this.#patching.record;
    // A pair that is refused for want of a gap has words and nothing else.
    const isShown = record?.words && (this.#patching.isRunning || Object.keys(record.figures).length > 0);
    if (isShown) this.#drawResults(/** @type {Found & Patched} */ (record));
    else {
      this.#chosen = null;
      fill(this.#results);
    }
    refill(
      this.#next,
      record?.leads &&
        !isSaved() && [
          button("Find the circuit", () => this.#findCircuit()),
          el("span.hint", {}, "See how these parts hand it on to each other."),
        ],
    );
    if (isSaved() && record?.leads && !this.#search.record) this.#findCircuit();
    this.#drawCircuit();
  }

  /** @param {Found & Patched} record */
  #drawResults(record) {
    if (!this.#finding.isConnected) fill(this.#results, this.#finding, this.#parts, this.#byWord);
    const figures = { ...record.size, values: record.figures, hasMlps: true, format: share };
    this.#grid.draw(figures, []);
    const links = (/** @type {[string, number][]} */ parts) =>
      listed(parts.map(([name, part]) => [partLinks([name], (own) => this.#choose(own)), `\u00a0(${share(part)})`]));
    refill(this.#finding, record.leads && findingOf(record, links));
    const names = {
      title: "What carries the difference",
      subtitle: subtitleOf(record),
      keys: ["+ restores it", "− widens it"],
    };
    const saving = saveButtons("Patching", () =>
      gridChart(figures, { ...names, unit: "Share of the gap restored" }, []),
    );
    refill(this.#footer, el("span.hint", {}, METHOD), record.leads && saving);
    refill(this.#byWord, byWordView(record, this.#byWord.clientWidth));
    this.#point(null);
  }

  #drawCircuit() {
    const { record, isRunning } = this.#search;
    const shown = record?.circuits && (record.hasAll || !isRunning) ? record : null;
    this.#circuit.draw(shown, { chosen: this.#chosen, off: this.#intact?.off ?? [] });
    const home = shown ? this.#circuit.side : this.element;
    if (this.#closer.element.parentElement !== home) home.append(this.#closer.element);
    if (this.#intact) this.#closer.show(this.#intact, this.#chosen, false);
  }

  /** @param {string} name */
  #choose(name) {
    this.#chosen = name;
    if (this.#intact) this.#closer.show(this.#intact, name, true);
    this.#point(null);
    this.#drawCircuit();
    this.#closer.element.firstElementChild?.scrollIntoView({ block: "nearest" });
  }

  /** @param {string | null} pointed */
  #point(pointed) {
    const [name, figures] = [pointed ?? this.#chosen, this.#patching.record?.figures ?? {}];
    if (!pointed) this.#grid.mark(this.#chosen, largest(figures, "head", 1, 1)[0]?.[0] ?? "");
    fill(
      this.#pointer,
      name && name in figures
        ? [el("b", {}, titled(name)), ` restores ${share(figures[name])} of the gap.`]
        : el("span.hint", {}, "Click a part to look into it."),
    );
  }
}

/** @param {Patched} record */
function changeOf({ words, changed, first }) {
  const others = words.some((word, at) => at > first && word !== changed[at]);
  return `${nameOf(words[first])}, not ${nameOf(changed[first])}${others ? ", and more" : ""}`;
}

/** @param {Patched} record */
function subtitleOf(record) {
  const { subtitle, words, first } = record;
  const start = Math.max(0, first - 12);
  const text = `${start ? "…" : ""}${words.slice(start, first + 12).join("")}${words.length > first + 12 ? "…" : ""}`;
  return `${subtitle} · ${changeOf(record)} in “${text}”`;
}

/**
 * @param {Found & Patched} record
 * @param {(parts: [string, number][]) => import("../shared/dom.js").Child} links
 */
export function findingOf({ figures, token, rival, leads }, links) {
  const [pro, contra] = [largest(figures, "head", 1, 5), largest(figures, "head", -1, 1)];
  const [own, other] = [token, rival].map((text) => el("code", {}, nameOf(text)));
  return [
    ["The change takes the lead of ", own, " over ", other, ` from ${signed(leads[0])} to ${signed(leads[1])}. `],
    pro.length
      ? ["Of the heads, ", links(pro), ` ${pro.length > 1 ? "carry" : "carries"} the most of that gap. `]
      : "No head carries that gap by itself. ",
    contra.length > 0 && ["Most against it is ", links(contra), "."],
  ];
}

/**
 * @param {Found & Patched} record
 * @param {number} room in pixels
 */
export function byWordView(record, room) {
  const { byWord, words, changed, first, isDone } = record;
  if (!byWord) return isDone && el("p.hint", {}, "For a map by word, change one that is nearer the end of the text.");
  const [layer, last] = [arrival(byWord), el("code", {}, nameOf(words[words.length - 1]))];
  const rows = words.slice(first).map((word, at) => nameOf(word) + (word === changed[first + at] ? "" : "*"));
  const columns = byWord[0].map((_, at, all) => (at < all.length - 1 ? String(at) : "end"));
  const title = "Where the difference is";
  const names = { title, subtitle: subtitleOf(record), spoken: title, series: 0 };
  const chart = heatmap(
    { ...names, key: "% of the gap at each layer's input; * was changed" },
    { rows, columns, values: byWord },
  );
  const finding =
    layer < 0
      ? ["The difference is at the last word, ", last, ", from the start."]
      : [
          "The difference starts at the changed word, and most of it has reached the last, ",
          last,
          `, after layer ${layer}.`,
        ];
  return [el("p", {}, finding), figure("Words and layers", chart, room)];
}
