// "Inside the model": which parts, which words and which layers put one token above another.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Candidate} from "../why/candidates.js" */
import { saveButtons } from "../charts/chart.js";
import { button, el, fill, Messages, refill, select } from "../shared/dom.js";
import { percent, visible } from "../shared/format.js";
import { ask } from "../shared/views.js";
import { Findings, signed, switchedOff, titled } from "./findings.js";
import { glossary } from "./glossary.js";
import { Grid, gridChart } from "./grid.js";
import { lensView } from "./lens.js";
import { touchView } from "./touch.js";
import { Words } from "./words.js";

// Only these and the network's own knobs change what it computes, so no other asks the model again.
const SHAPE_THE_INPUT = ["token_healing", "soft_prompt", "hooks"];
const SHAPE_A_STORY = ["max_new_tokens", "seed"];
const LIMIT =
  "Direct effects only: what a head does by way of later layers counts as theirs. MLPs have their own scale.";

const nameOf = (/** @type {string} */ label) => visible({ label, text: "" });

/**
 * @typedef {object} Subject
 * @property {string} identity of the position
 * @property {{model: string, story?: object}} order
 * @property {Knobs} knobs
 * @property {number | undefined} token
 * @property {Candidate[]} candidates
 * @property {string[]} alreadySaid
 * @property {boolean} maySpend
 */

export class Inside {
  #panel;
  #host;
  #messages = new Messages();
  #verdict = el(".verdict");
  #grid;
  #pointer = el("p.pointer");
  #totals = el("footer");
  #parts;
  #reads = new Words("reads", "What was read from each word", signed);
  #attention = new Words("attention", "The attention to each word", percent);
  #lens = el(".lens");
  #touch = el(".touch");
  element;
  /** @type {Subject | null} */
  #subject = null;
  /** @type {Findings | null} */
  #findings = null;
  #asked = "";
  /** @type {Map<string, number>} at this position, by pair */
  #intactGaps = new Map();
  /** @type {ResizeObserver | undefined} */
  #holder;
  /** @type {{token?: number | string, versus?: number | string}} kept while the model is changed, to see their gap move */
  #pair = {};
  /** @type {{token: string, versus: string} | null} */
  #wish = null;
  /** @type {string | null} */
  #chosen = null;
  /** @type {string | null} */
  #pointed = null;

  /**
   * @param {Panel} panel
   * @param {{change: (knobs: Knobs) => void, askAgain: () => void}} host
   */
  constructor(panel, host) {
    this.#panel = panel;
    this.#host = host;
    this.#grid = new Grid({
      point: (name) => this.#point(name, this.#chosen),
      choose: (name) => this.#point(null, name),
      toggle: (name) => this.#toggle(name),
    });
    this.#parts = el(".parts", {}, el(".scroller", {}, this.#grid.element), this.#pointer, this.#totals);
    const sections = [this.#parts, this.#reads.element, this.#attention.element, this.#lens, this.#touch];
    this.element = el(
      ".inside.blank",
      {},
      el(".lead", {}, this.#verdict, glossary(), this.#messages.element),
      sections,
    );
  }

  /**
   * The next position opens on these two tokens.
   * @param {{token: string, versus: string}} pair
   */
  wishFor(pair) {
    this.#wish = pair;
    this.#chosen = null;
  }

  /** @param {Subject} subject */
  async show(subject) {
    const { identity, order, knobs, token } = subject;
    if (identity !== this.#subject?.identity) this.#intactGaps.clear();
    if (identity !== this.#subject?.identity || this.#wish) this.#pair = this.#wish ?? { token };
    [this.#subject, this.#wish] = [subject, null];
    const used = [...this.#panel.knobsOf("network"), ...SHAPE_THE_INPUT, ...(order.story ? SHAPE_A_STORY : [])];
    const question = { ...order, knobs: Object.fromEntries(used.map((name) => [name, knobs[name]])) };
    const asked = () => JSON.stringify([question, this.#pair.token, this.#pair.versus]);
    if (asked() === this.#asked) return this.#drawWhatKnobsChange();
    this.#asked = "";
    this.element.classList.add("outdated");
    const pair = this.#pair;
    try {
      const answer = await ask("why", { ...question, ...pair, may_spend: subject.maySpend });
      if (pair !== this.#pair) return; // another rival was chosen meanwhile
      this.#findings = answer.costs ? null : new Findings(answer);
    } catch (error) {
      this.#findings = null;
      throw error;
    } finally {
      this.element.classList.remove("outdated");
      this.#draw();
    }
    if (!this.#findings) return;
    this.#pair = { token: this.#findings.answer.token.id, versus: this.#findings.answer.versus.id };
    this.#asked = asked();
  }

  #draw() {
    const findings = this.#findings;
    this.element.classList.toggle("blank", !findings);
    this.#messages.show(findings?.answer.notices.filter((notice) => !this.#subject?.alreadySaid.includes(notice)));
    if (!findings) return void fill(this.#verdict, button("Look inside the model", this.#host.askAgain));
    const { answer, isSplit } = findings;
    this.#parts.hidden = this.#attention.element.hidden = !answer.layers;
    this.#reads.element.hidden = !isSplit;
    const off = switchedOff(this.#subject?.knobs.ablate);
    this.#grid.draw(findings, off);
    for (const words of [this.#reads, this.#attention]) words.set(answer.words);
    const changes = Object.fromEntries(
      this.#panel.knobsOf("network").map((name) => [name, this.#subject?.knobs[name]]),
    );
    const described = Object.values(changes).some(Boolean) ? ` · ${this.#panel.describe(changes)}` : "";
    const subtitle = `${this.#subject?.order.model}${described} · after “${answer.words.length > 12 ? "…" : ""}${answer.words.slice(-12).join("")}”`;
    refill(this.#lens, answer.lens.length > 0 && lensView(answer, subtitle));
    const title = `What puts ${nameOf(answer.token.text)} above ${nameOf(answer.versus.text)}`;
    refill(
      this.#totals,
      isSplit && [
        el("span.hint", {}, LIMIT),
        saveButtons("Contributions", () => gridChart(findings, title, subtitle, off)),
      ],
    );
    this.#drawWhatKnobsChange();
    this.#point(this.#pointed, this.#chosen);
  }

  #drawWhatKnobsChange() {
    const [findings, subject] = [this.#findings, this.#subject];
    if (!findings || !subject) return;
    const { token, versus, logit_difference: gap, words, lens } = findings.answer;
    const rivals = new Map([[versus.id, versus.text]]);
    for (const { id, label } of subject.candidates) if (id !== token.id) rivals.set(id, label);
    const choices = [...rivals].map(([id, label]) => [String(id), nameOf(label)]);
    const menu = select("Rival", choices, String(versus.id), (id) => {
      this.#pair = { token: token.id, versus: Number(id) };
      this.#host.askAgain();
    });
    const [isChanged, pair] = [subject.knobs.ablate || subject.knobs.steer_strength, `${token.id} ${versus.id}`];
    if (!isChanged) this.#intactGaps.set(pair, gap);
    const intact = this.#intactGaps.get(pair);
    const times = Math.exp(Math.abs(gap));
    const odds = times < 10 ? times.toFixed(1) : Number(times.toPrecision(2)).toLocaleString("en");
    refill(
      this.#verdict,
      el(
        "p.gap",
        {},
        [el("code.for", {}, nameOf(token.text)), gap < 0 ? " trails " : " leads ", menu],
        [" by ", el("b", {}, Math.abs(gap).toFixed(2)), ` logits, a factor of ${odds} in probability.`],
        intact !== undefined &&
          isChanged &&
          ` In the intact model it ${intact < 0 ? "trails" : "leads"} by ${Math.abs(intact).toFixed(2)}.`,
      ),
      findings.isSplit && el("p", {}, this.#sentence(findings)),
    );
    const state = { knobs: subject.knobs, text: words.join(""), layers: lens.length, panel: this.#panel };
    refill(this.#touch, lens.length > 0 && touchView({ ...state, change: this.#host.change }));
  }

  /** @param {Findings} findings */
  #sentence(findings) {
    const named = (/** @type {[string, number][]} */ parts) =>
      parts.map(([name, part], place) => [
        place > 0 && (place === parts.length - 1 ? " and " : ", "),
        button(titled(name), () => this.#point(null, name), { class: "link" }),
        `\u00a0(${signed(part)})`,
      ]);
    const [pro, contra] = [findings.largest("head", 1, 2), findings.largest("head", -1, 1)];
    const mlps = [...findings.largest("mlp", 1, 1), ...findings.largest("mlp", -1, 1)];
    const { contributions } = findings.answer;
    const sums = Object.entries({ heads: "head", MLPs: "mlp", embedding: "embedding", biases: "bias" })
      .concat("steering" in contributions ? [["steering", "steering"]] : [])
      .map(([title, kind]) => `${title}\u00a0${signed(findings.total(kind))}`);
    return [
      pro.length > 0 && [
        el("span.key.for"),
        "Of the heads, ",
        named(pro),
        ` ${pro.length > 1 ? "do" : "does"} most for it. `,
      ],
      contra.length > 0 && [el("span.key.against"), "Most against it is ", named(contra), "."],
      el(
        "span.hint.sums",
        {},
        `In all: ${sums.join(", ")}. `,
        mlps.length > 0 && ["Largest each way: ", named(mlps), "."],
      ),
    ];
  }

  /**
   * @param {string | null} pointed under the mouse, for as long as it is there
   * @param {string | null} chosen
   */
  #point(pointed, chosen) {
    const findings = this.#findings;
    if (!findings) return;
    const { contributions, layers, heads } = findings.answer;
    const [layer, head = 0] = (chosen?.match(/\d+/g) ?? []).map(Number);
    [this.#pointed, this.#chosen] = [pointed, layer < layers && head < heads ? chosen : null];
    const name = pointed ?? this.#chosen;
    const who = name?.startsWith("head") ? name : "all heads";
    this.#grid.mark(this.#chosen, findings.largest("head", 1, 1)[0]?.[0] ?? "");
    this.#reads.shade(`What ${who} read`, findings.byWord("reads", name));
    this.#attention.shade(`Where ${who} looked`, findings.byWord("attention", name));
    const isOff = name !== null && switchedOff(this.#subject?.knobs.ablate).includes(name);
    const canChange = findings.answer.lens.length > 0;
    refill(
      this.#pointer,
      name
        ? [
            el("b", {}, titled(name)),
            isOff ? " is off. " : findings.isSplit ? ` adds ${signed(contributions[name])}. ` : " ",
            name !== this.#chosen
              ? canChange && el("span.hint", {}, `Click to switch it ${isOff ? "on" : "off"}.`)
              : [
                  canChange &&
                    button(isOff ? "Switch on" : "Switch off", () => this.#toggle(name), { "data-key": "toggle" }),
                  button("All heads", () => this.#point(null, null)),
                ],
          ]
        : el("span.hint", {}, "Point at a head to see what it read."),
    );
  }

  /** @param {string} name */
  #toggle(name) {
    if (!this.#findings?.answer.lens.length) return; // only our own network can be changed
    const off = switchedOff(this.#subject?.knobs.ablate);
    const next = off.includes(name) ? off.filter((other) => other !== name) : [...off, name];
    if (this.#subject) this.#subject.knobs = { ...this.#subject.knobs, ablate: next.join("\n") };
    this.#holdGrid();
    this.#host.change({ ablate: next.join("\n") });
  }

  /** Lines come and go above the grid after a click, and a second click must still meet the same cell. */
  #holdGrid() {
    const grid = this.#grid.element;
    const top = grid.getBoundingClientRect().top;
    this.#holder?.disconnect();
    const holder = new ResizeObserver(() => grid.offsetParent && scrollBy(0, grid.getBoundingClientRect().top - top));
    holder.observe(grid.closest(".view") ?? grid);
    this.#holder = holder;
    // Until the user moves on.
    for (const name of ["wheel", "pointerdown", "keydown"])
      addEventListener(name, () => holder.disconnect(), { once: true, capture: true, passive: true });
  }
}
