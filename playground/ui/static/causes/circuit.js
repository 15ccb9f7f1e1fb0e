// "Find the circuit": nested circuits for one changed text, with a slider for their size.

/** @import {Found} from "./analysis.js" */
/** @import {Circuit, Edge, Role, Roles, Scores} from "./reading.js" */
import { listed, partLinks, titled } from "../inside/findings.js";
import { el, fill, refill } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { isSaved } from "../shared/server.js";
import { figure } from "./figure.js";
import { circuitGraph } from "./graph.js";
import { nodeOf, readable, rolesOf, share } from "./reading.js";

/**
 * @typedef {object} Circuits
 * @property {Circuit[]} circuits the smallest first
 * @property {boolean} hasAll whether the smallest has come; the scores may follow
 * @property {number} possible edges in the whole model
 * @property {Scores} scores
 * @property {{subtitle: string, from: string, to: string}} names
 */

/** @type {Record<Role, [one: string, several: string, rest: string]>} */
const DEEDS = {
  previous: ["looks", "look", "at the word before (previous-token score)."],
  duplicate: ["notices", "notice", "that a word has come before (duplicate-token score)."],
  induction: ["looks", "look", "at what followed a word last time (induction score)."],
  directs: [
    "tells",
    "tell",
    "later heads where to look. Those that turn them away from a word are called inhibition heads.",
  ],
  for: ["writes", "write", "the answer."],
  against: ["works", "work", "against the answer."],
};
/** @type {Record<string, string>} */
const INPUTS = { q: "where it looks", k: "what it matches", v: "what it copies" };

export class CircuitView {
  #sentence = el("p.finding", { role: "status" });
  #slider = el("input", { type: "range", min: 0, "aria-label": "Size of the circuit", oninput: () => this.#redraw() });
  #measured = el("span.measured");
  #graph = el(".graph");
  #roles = el(".roles");
  /** Where the chosen part goes, beside the graph. */
  side = el(".side");
  element = el(
    ".circuit",
    { hidden: true },
    this.#sentence,
    el("div", {}, el(".size", {}, "Size", this.#slider, this.#measured), this.#graph),
    el("div", {}, this.#roles, this.side),
  );
  /** @type {(Found & Partial<Circuits>) | null} */
  #record = null;
  /** @type {{chosen: string | null, off: string[]}} */
  #marks = { chosen: null, off: [] };
  #choose;

  /** @param {(name: string) => void} choose */
  constructor(choose) {
    this.#choose = choose;
  }

  /**
   * @param {(Found & Partial<Circuits>) | null} record
   * @param {{chosen: string | null, off: string[]}} marks
   */
  draw(record, marks) {
    this.element.hidden = !record?.circuits;
    if (record?.circuits && record !== this.#record) {
      this.#slider.hidden = record.circuits.length < 2;
      this.#slider.max = String(record.circuits.length - 1);
      this.#slider.value = String(readable(record.circuits));
    }
    [this.#record, this.#marks] = [record?.circuits ? record : null, marks];
    this.#redraw();
  }

  #redraw() {
    const { circuits, possible = 0, scores = {}, names } = this.#record ?? {};
    if (!circuits || !names) return;
    const { edges, faithfulness } = circuits[this.#slider.valueAsNumber];
    const size = count(edges.length, "connection");
    const title = `${size} of ${possible.toLocaleString("en")} keep ${share(faithfulness)} of the gap`;
    fill(this.#sentence, `These ${title} by themselves, when all others carry the changed text.`);
    this.#slider.ariaValueText = size;
    fill(this.#measured, `${edges.length} · faithfulness `, el("b", {}, faithfulness.toFixed(2)), ", measured");
    // From the largest circuit, as a small one may lack the very edges that tell what a head is for.
    const roles = rolesOf(circuits[circuits.length - 1].edges, scores);
    const chart = circuitGraph({ ...names, title }, edges, roles, this.#marks);
    const drawn = figure("Circuit", chart, this.#graph.clientWidth);
    drawn.querySelector("svg")?.setAttribute("role", "group");
    for (const node of /** @type {NodeListOf<SVGElement>} */ (drawn.querySelectorAll("g[data-key]"))) {
      const choose = () => this.#choose(node.dataset.key ?? "");
      Object.assign(node, { role: "button", tabIndex: 0, onclick: choose });
      node.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        choose();
      };
    }
    const scrolled = this.#graph.querySelector(".scroller")?.scrollLeft ?? 0;
    refill(this.#graph, drawn);
    drawn.querySelector(".scroller")?.scrollTo(scrolled, 0);
    refill(this.#roles, this.#rolesIn(edges, roles), edgesOf(this.#marks.chosen, edges));
  }

  /**
   * @param {Edge[]} edges
   * @param {Roles} all
   */
  #rolesIn(edges, all) {
    const roles = [...all].filter(([head]) =>
      edges.some(([source, target]) => [source, nodeOf(target)].includes(head)),
    );
    const lines = Object.entries(DEEDS).map(([role, [one, several, rest]]) => {
      const heads = roles.flatMap(([head, own]) => (own.role === role ? [head] : []));
      const [named, others] = [heads.slice(0, 5), heads.length > 5 && count(heads.length - 5, "other")];
      const links = listed([...partLinks(named, this.#choose), others].filter(Boolean));
      return heads.length > 0 && el("li", {}, links, ` ${heads.length > 1 ? several : one} ${rest}`);
    });
    const note = "Roles are estimates, from a head's connections and its scores (0 to 1) on random text.";
    return [
      el("ul", {}, lines),
      el(
        "p.hint",
        {},
        note,
        isSaved() ? " Click a part to see what it feeds." : " Click a part to look into it, or to switch it off.",
      ),
    ];
  }
}

/**
 * @param {string | null} name
 * @param {Edge[]} edges
 */
function edgesOf(name, edges) {
  const own = edges.filter(([source]) => source === name).slice(0, 4);
  const target = (/** @type {Edge} */ [, to, score]) =>
    to === "logits"
      ? `the answer (${share(score)})`
      : `${titled(nodeOf(to))} (${[INPUTS[to.slice(-1)], share(score)].filter(Boolean).join(", ")})`;
  if (!name || !own.length) return null;
  return el("p.feeds", {}, `By estimated share of the gap, ${titled(name)} feeds `, listed(own.map(target)), ".");
}
