// One part, opened: a head's whole attention pattern, or an MLP's strongest neurons.

/** @import {Found} from "./analysis.js" */
/** @import {Context} from "./what-if.js" */
import { heatmap } from "../charts/heatmap.js";
import { nameOf, signed, switchedOff, titled } from "../inside/findings.js";
import { button, el, refill } from "../shared/dom.js";
import { percent } from "../shared/format.js";
import { canAsk, isSaved } from "../shared/server.js";
import { Analysis } from "./analysis.js";
import { figure } from "./figure.js";

const ALL_LAYERS_UP_TO = 40; // tokens, as in `server/page/causes.py`

/** @typedef {{levels: string, shape: number[], firstLayer: number, words: string[], subtitle: string}} Patterns */
/** @typedef {{name: string, activation: number, contribution: number, promotes: string[]}} Neuron */
/** @typedef {{neurons: Neuron[], token: string, versus: string}} Neurons */
/** @typedef {{examples: Record<string, {activation: number, token: string, context: string}[]>}} Examples */

/**
 * Whether a part can be opened: on the page any, and in a saved file one that was.
 * @param {Context} context
 * @param {string} name
 */
export function canOpen({ question, answer }, name) {
  const layer = Number(name.match(/\d+/));
  return name.startsWith("mlp")
    ? canAsk("neurons", { ...question, layer, token: answer.token.id, versus: answer.versus.id })
    : canAsk("patterns", { ...question, layer: answer.words.length > ALL_LAYERS_UP_TO ? layer : null });
}

export class Closer {
  #heading = el(".toolbar");
  #body = el("div");
  /** @type {Analysis<Patterns>} */
  #patterns = new Analysis("patterns", () => this.#draw());
  /** @type {Analysis<Neurons>} */
  #neurons = new Analysis("neurons", () => this.#draw());
  /** @type {Analysis<Examples>} */
  #examples = new Analysis("neuron-examples", () => this.#draw());
  #text = el("textarea", { rows: 2, placeholder: "Paste a few pages" });
  #form = el(
    ".form-row.needs-model",
    {},
    el("label.field", {}, el("span", {}, "A text in which to find what makes them fire"), this.#text),
    button("Find examples", () => this.#findExamples()),
  );
  element = el(
    ".closer",
    { hidden: true },
    [this.#heading, this.#patterns.element, this.#neurons.element, this.#body],
    [this.#form, this.#examples.element],
  );
  /** @type {Context | null} */
  #context = null;
  #name = "";
  #toggle;

  /** @param {(name: string) => void} toggle switches a part off or on */
  constructor(toggle) {
    this.#toggle = toggle;
  }

  /**
   * @param {Context} context
   * @param {string | null} name
   * @param {boolean} isClick
   */
  show(context, name, isClick) {
    const isOtherModel = context.question.model !== this.#context?.question.model;
    [this.#context, this.#name, this.element.hidden] = [context, name ?? "", !name || !canOpen(context, name)];
    const [{ question, answer, subtitle }, layer] = [context, Number(name?.match(/\d+/))];
    // What is off in this layer stays on here, or its neurons would vanish from the list as they are switched.
    const inLayer = new RegExp(`^(mlp ${layer}$|neuron ${layer}\\.)`);
    const ablate = switchedOff(question.knobs.ablate).filter((part) => !inLayer.test(part));
    if (name?.startsWith("head")) {
      this.#patterns.ask(
        { ...question, layer: answer.words.length > ALL_LAYERS_UP_TO ? layer : null },
        { subtitle },
        isClick,
      );
    } else this.#patterns.clear();
    if (name?.startsWith("mlp")) {
      const [knobs, { token, versus }] = [{ ...question.knobs, ablate: ablate.join("\n") }, answer];
      const request = { ...question, knobs, layer, token: token.id, versus: versus.id };
      this.#neurons.ask(request, { token: token.text, versus: versus.text }, isClick);
    } else this.#neurons.clear();
    if (!this.#neurons.record || isOtherModel) this.#examples.clear();
    this.#draw();
  }

  #findExamples() {
    const neurons = this.#neurons.record?.neurons?.map(({ name }) => name);
    this.#examples.ask({ model: this.#context?.question.model, neurons, text: this.#text.value }, {}, true);
    this.#draw();
  }

  #draw() {
    const [name, off] = [this.#name, this.#context?.off ?? []];
    const toggle = (/** @type {string} */ part) =>
      Boolean(this.#context?.answer.lens.length) &&
      !isSaved() &&
      button(off.includes(part) ? "Switch on" : "Switch off", () => this.#toggle(part), {
        "data-key": part,
        "aria-label": `Switch ${off.includes(part) ? "on" : "off"} ${titled(part)}`,
      });
    const note =
      off.includes(name) && el("span.hint", {}, "It stays off while writing. Below, it is as if it were on.");
    refill(this.#heading, el("b", {}, titled(name)), toggle(name), note);
    const [patterns, neurons] = [this.#patterns.record, this.#neurons.record];
    this.#form.hidden = !neurons?.neurons;
    refill(
      this.#body,
      patterns?.levels && patternView(/** @type {Patterns} */ (patterns), name, this.#body.clientWidth),
      neurons?.neurons && neuronsView(/** @type {Neurons} */ (neurons), this.#examples.record?.examples ?? {}, toggle),
    );
  }
}

/**
 * @param {Patterns} record
 * @param {string} head
 * @param {number} room in pixels
 */
export function patternView({ levels, shape: [, heads, queries, keys], firstLayer, words, subtitle }, head, room) {
  const [layer, number] = (head.match(/\d+/g) ?? []).map(Number);
  const [bytes, start] = [atob(levels), ((layer - firstLayer) * heads + number) * queries * keys];
  const rows = words.map(nameOf);
  const columns = keys > queries ? ["all earlier", ...rows] : rows;
  const values = rows.map((_, query) => {
    const line = Array.from({ length: keys }, (_, key) => bytes.charCodeAt(start + query * keys + key) / 255);
    // Only an encoder looks ahead.
    return line.slice(0, Math.max(query + keys - queries, line.findLastIndex(Boolean)) + 1);
  });
  // Idle heads rest on the first token, so the sentence is about the others; about the last word's, if it looks at any.
  const weights = values.flatMap((line, query) => line.map((weight, key) => ({ weight, query, key })).slice(1));
  const ofLast = weights.filter(({ query, weight }) => query === queries - 1 && weight >= 0.25);
  const [best] = (ofLast.length ? ofLast : weights).sort((one, other) => other.weight - one.weight);
  const first = keys > queries ? "earlier text" : "the first token";
  const code = (/** @type {string} */ word) => el("code", {}, word);
  const finding =
    best?.weight >= 0.05
      ? [
          ofLast.length ? "From the last word, " : `Apart from ${first}, it looks hardest from `,
          [code(rows[best.query]), ofLast.length ? ", it looks at " : " at ", code(columns[best.key])],
          ` (${percent(best.weight)}).`,
        ]
      : `This head looks at little but ${first}.`;
  const title = `Where ${head} looks`;
  const names = { title, subtitle, spoken: title, key: "Each row's word looks at the columns, in %.", series: 2 };
  return [el("p.finding", {}, finding), figure("Attention pattern", heatmap(names, { rows, columns, values }), room)];
}

/**
 * @param {Neurons} record
 * @param {Examples["examples"]} examples
 * @param {(neuron: string) => import("../shared/dom.js").Child} control
 */
export function neuronsView({ neurons, token, versus }, examples, control) {
  const code = (/** @type {string} */ text) => el("code", {}, nameOf(text));
  const example = (/** @type {Examples["examples"][string][number]} */ { activation, token: own, context }) => {
    const at = context.lastIndexOf(`«${own}»`);
    const around = [
      context.slice(0, at),
      el("mark", {}, own.trim() ? own : nameOf(own)),
      context.slice(at + own.length + 2),
    ];
    return el("li.example", {}, el("span.hint", {}, `${activation.toFixed(2)} `), around);
  };
  const item = (/** @type {Neuron} */ { name, activation, contribution, promotes }) =>
    el(
      "li",
      {},
      el(
        ".toolbar",
        {},
        el("b", {}, name),
        `fires ${activation.toFixed(2)}, adds ${signed(contribution)}`,
        control(name),
      ),
      el(".chips", {}, el("span.hint", {}, "Promotes"), promotes.map(code)),
      name in examples && el("ul", {}, examples[name].map(example)),
    );
  const [{ name, contribution }] = neurons;
  const lead = [" to the lead of ", code(token), " over ", code(versus), "."];
  return [
    el("p.finding", {}, `The strongest here is ${name}, which directly adds ${signed(contribution)}`, lead),
    el("ul.neurons", {}, neurons.map(item)),
  ];
}
