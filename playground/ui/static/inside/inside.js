// "Inside the model": which parts, which words and which layers put one token above another.

import { Analysis } from "../causes/analysis.js";
import { Closer, canOpen } from "../causes/closer.js";
import { WhatIf } from "../causes/what-if.js";
/** @import {Panel} from "../panel/panel.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Candidate} from "../why/candidates.js" */
import { saveButtons } from "../charts/chart.js";
import { button, el, fill, Messages, refill, select } from "../shared/dom.js";
import { percent, shortened } from "../shared/format.js";
import { canAsk, isSaved } from "../shared/server.js";
import { ask } from "../shared/views.js";
import { Findings, largest, nameOf, signed, switchedOff, titled } from "./findings.js";
import { glossary } from "./glossary.js";
import { Grid, gridChart } from "./grid.js";
import { lensView } from "./lens.js";
import { directSentence, totalSentence } from "./sentences.js";
import { interventionKnobs, touchView } from "./touch.js";
import { Words } from "./words.js";

// Only these and the network's own knobs change what it computes, so no other asks the model again.
const SHAPE_THE_INPUT = ["token_healing", "soft_prompt", "hooks"];
const SHAPE_A_STORY = ["max_new_tokens", "seed"];
const DIRECT = "What each part adds itself, not by way of later layers. MLPs have their own scale.";
const TOTAL = "What the lead loses when that part is set to zero. MLPs have their own scale.";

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
  #sentence = el("p");
  #grid;
  #total = new Analysis("total-effects", () => this.#drawGrid());
  #isTotal = false;
  #hasTotal = true;
  #pointer = el("p.pointer");
  #totals = el("footer");
  #parts;
  #reads = new Words("reads", "What was read from each word", signed);
  #attention = new Words("attention", "The attention to each word", percent);
  #closer = new Closer((name) => this.#toggle(name));
  #partMenu = el("p");
  /** @type {HTMLDetailsElement} */
  #opened = el(
    "details.opened",
    { ontoggle: () => this.#open(true) },
    el("summary", {}, "Open a part: a head's whole attention pattern, or an MLP's neurons"),
    [this.#partMenu, this.#closer.element],
  );
  #whatIf = new WhatIf((name) => this.#toggle(name));
  #toWhatIf = button("What if it had said something else?", () => this.#whatIf.open(), { class: "link" });
  #lens = el(".lens");
  #touch = el(".touch");
  element;
  /** @type {Subject | null} */
  #subject = null;
  /** @type {Findings | null} */
  #findings = null;
  /** @type {import("../causes/what-if.js").Context | null} */
  #context = null;
  #asked = "";
  #isRivalChosen = false;
  /** @type {Map<string, number>} at this position, by pair */
  #intactGaps = new Map();
  /** @type {ResizeObserver | undefined} */
  #holder;
  /** @type {{token?: number | string, versus?: number | string}} kept while the model is changed, to see their gap move */
  #pair = {};
  /** @type {{token?: number | string, versus?: number | string} | null} */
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
    this.#grid = new Grid("Heads and MLPs, by layer", {
      point: (name) => this.#point(name, this.#chosen),
      choose: (name, isTap) => this.#choose(name, isTap),
      toggle: (name) => this.#toggle(name, this.#grid.element),
    });
    this.#parts = el(
      ".parts",
      {},
      el(".scroller", {}, this.#grid.element),
      this.#pointer,
      this.#totals,
      this.#total.element,
    );
    const sections = [this.#parts, this.#reads.element, this.#attention.element, this.#opened, this.#whatIf.element];
    this.element = el(
      ".inside.blank",
      {},
      el(".lead", {}, this.#verdict, el(".further", {}, this.#toWhatIf, glossary()), this.#messages.element),
      [sections, this.#lens, this.#touch],
    );
  }

  /**
   * The next position opens on these two tokens.
   * @param {{token?: number | string, versus?: number | string}} pair
   */
  wishFor(pair) {
    this.#wish = pair;
    this.#chosen = null;
  }

  /** What a link keeps of it. */
  get shown() {
    return this.#whatIf.shown ?? { rival: this.#pair.versus };
  }

  /** @type {WhatIf["restore"]} */
  async whatIf(contrast, withCircuit) {
    if (this.#findings) await this.#whatIf.restore(contrast, withCircuit);
  }

  /** @param {Subject} subject */
  async show(subject) {
    const { identity, order, knobs, token } = subject;
    if (identity !== this.#subject?.identity) this.#intactGaps.clear();
    if (identity !== this.#subject?.identity || this.#wish)
      [this.#pair, this.#isRivalChosen] = [this.#wish ?? { token }, this.#wish?.versus !== undefined];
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
      if (pair === this.#pair) this.#draw(question);
    }
    if (!this.#findings) return;
    this.#pair = { token: this.#findings.answer.token.id, versus: this.#findings.answer.versus.id };
    this.#asked = asked();
  }

  /** @param {{model: string, knobs: Knobs}} question that the findings answer */
  #draw(question) {
    const findings = this.#findings;
    this.element.classList.toggle("blank", !findings);
    this.#messages.show(findings?.answer.notices.filter((notice) => !this.#subject?.alreadySaid.includes(notice)));
    if (!findings) {
      this.#total.clear();
      return void fill(this.#verdict, button("Look inside the model", this.#host.askAgain));
    }
    const { answer, isSplit } = findings;
    for (const part of [this.#parts, this.#attention.element, this.#opened, this.#whatIf.element, this.#toWhatIf])
      part.hidden = !answer.layers;
    const pair = { ...question, token: answer.token.id, versus: answer.versus.id };
    if (!canAsk("what-if", pair)) this.#whatIf.element.hidden = this.#toWhatIf.hidden = true;
    if (!canAsk("patterns", question) && !canAsk("neurons", pair)) this.#opened.hidden = true;
    this.#hasTotal = canAsk("total-effects", pair);
    this.#reads.element.hidden = !isSplit;
    for (const words of [this.#reads, this.#attention]) words.set(answer.words);
    const off = switchedOff(question.knobs.ablate);
    const changes = Object.fromEntries(this.#panel.knobsOf("network").map((name) => [name, question.knobs[name]]));
    const described = Object.values(changes).some(Boolean) ? ` · ${this.#panel.describe(changes)}` : "";
    const subtitle = `${question.model}${described} · after “${answer.words.length > 12 ? "…" : ""}${answer.words.slice(-12).join("")}”`;
    this.#context = { question, answer, subtitle, off };
    refill(this.#lens, answer.lens.length > 0 && lensView(answer, subtitle));
    this.#whatIf.show(
      this.#context,
      this.#subject?.candidates.map(({ label }) => label) ?? [],
      this.#isRivalChosen,
      interventionKnobs(this.#panel),
    );
    this.#drawWhatKnobsChange();
    this.#showEffects(this.#isTotal && this.#hasTotal, false);
    this.#open(false);
  }

  /**
   * @param {boolean} isTotal
   * @param {boolean} isClick
   */
  #showEffects(isTotal, isClick) {
    this.#isTotal = isTotal;
    if (!this.#context) return;
    const { question, answer } = this.#context;
    if (isTotal && answer.layers)
      this.#total.ask({ ...question, token: answer.token.id, versus: answer.versus.id }, {}, isClick);
    else this.#total.clear();
    this.#drawGrid();
  }

  #drawGrid() {
    const [findings, total] = [this.#findings, this.#total.record];
    if (!findings || !this.#context) return;
    const { answer, subtitle, off } = this.#context;
    const values = total?.figures ?? answer.contributions;
    const figures = {
      layers: answer.layers,
      heads: answer.heads,
      values,
      hasMlps: Boolean(total) || findings.isSplit,
      format: signed,
    };
    this.#grid.draw(figures, off);
    const choose = (/** @type {string} */ name) => this.#choose(name, true);
    refill(this.#sentence, total ? totalSentence(total, choose) : findings.isSplit && directSentence(findings, choose));
    const [token, versus] = [answer.token, answer.versus].map(({ text }) => nameOf(text));
    const names = {
      ...{
        title: `What puts ${token} above ${versus}`,
        subtitle,
        unit: `${total ? "Total" : "Direct"} effects, in logits`,
      },
      keys: [`+ for ${shortened(token, 16)}`, `− for ${shortened(versus, 16)}`],
    };
    const kind = (/** @type {string} */ name, /** @type {boolean} */ isTotal) =>
      button(name, () => this.#showEffects(isTotal, true), {
        class: "",
        "aria-pressed": String(isTotal === this.#isTotal),
      });
    refill(
      this.#totals,
      this.#hasTotal &&
        el("span.segments", { role: "group", "aria-label": "Effects" }, kind("Direct", false), kind("Total", true)),
      el("span.hint", {}, total ? TOTAL : findings.isSplit && DIRECT),
      (total?.isDone ?? findings.isSplit) && saveButtons("Contributions", () => gridChart(figures, names, off)),
    );
    this.#point(this.#pointed, this.#chosen);
  }

  /**
   * @param {string | null} name
   * @param {boolean} isClick
   */
  #choose(name, isClick) {
    this.#point(null, name);
    this.#open(isClick);
  }

  /**
   * Show the chosen part, or else the strongest head, in the fold below the grid.
   * @param {boolean} isClick
   */
  #open(isClick) {
    if (!this.#context) return;
    const { layers, heads, contributions } = this.#context.answer;
    const wanted = this.#chosen ?? largest(contributions, "head", 1, 1)[0]?.[0] ?? "head 0.0";
    const parts = Array.from({ length: this.#opened.open ? layers : 0 }, (_, layer) => [
      ...Array.from({ length: heads }, (_, head) => `head ${layer}.${head}`),
      `mlp ${layer}`,
    ]);
    const context = this.#context;
    const offered = parts.flat().filter((part) => canOpen(context, part));
    const name = offered.includes(wanted) ? wanted : offered[0];
    const choices = offered.map((part) => [part, titled(part)]);
    refill(
      this.#partMenu,
      select("Part to open", choices, name, (part) => this.#choose(part, true)),
    );
    this.#closer.show(this.#context, parts.length ? name : null, isClick);
  }

  #drawWhatKnobsChange() {
    const [findings, subject] = [this.#findings, this.#subject];
    if (!findings || !subject) return;
    const { token, versus, logit_difference: gap, words, lens } = findings.answer;
    const rivals = new Map([[versus.id, versus.text]]);
    for (const { id, label } of subject.candidates) if (id !== token.id) rivals.set(id, label);
    const isOffered = (/** @type {number} */ id) => canAsk("why", { ...subject.order, token: token.id, versus: id });
    const choices = [...rivals].filter(([id]) => isOffered(id)).map(([id, label]) => [String(id), nameOf(label)]);
    const menu = select("Rival", choices, String(versus.id), (id) => {
      [this.#pair, this.#isRivalChosen] = [{ token: token.id, versus: Number(id) }, true];
      this.#host.askAgain();
    });
    const [isChanged, pair] = [
      subject.knobs.ablate || subject.knobs.steer_strength,
      `${token.id} ${versus.id} ${subject.knobs.start_token}`,
    ];
    if (!isChanged) this.#intactGaps.set(pair, gap);
    const intact = this.#intactGaps.get(pair) ?? findings.answer.intact;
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
      this.#sentence,
    );
    const state = { knobs: subject.knobs, text: words.join(""), layers: lens.length, panel: this.#panel };
    refill(this.#touch, lens.length > 0 && !isSaved() && touchView({ ...state, change: this.#host.change }));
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
    this.#grid.mark(this.#chosen, largest(contributions, "head", 1, 1)[0]?.[0] ?? "");
    this.#reads.shade(`What ${who} read`, findings.byWord("reads", name));
    this.#attention.shade(`Where ${who} looked`, findings.byWord("attention", name));
    const isOff = name !== null && switchedOff(this.#subject?.knobs.ablate).includes(name);
    const figure = (this.#total.record?.figures ?? contributions)[name ?? ""];
    const effect = figure === undefined ? " " : ` ${this.#total.record ? "is worth" : "adds"} ${signed(figure)}. `;
    const canChange = findings.answer.lens.length > 0 && !isSaved();
    refill(
      this.#pointer,
      name
        ? [
            el("b", {}, titled(name)),
            isOff ? " is off. " : effect,
            name !== this.#chosen
              ? canChange && el("span.hint", {}, `Click to switch it ${isOff ? "on" : "off"}.`)
              : [
                  canChange &&
                    button(isOff ? "Switch on" : "Switch off", () => this.#toggle(name, this.#grid.element), {
                      "data-key": "toggle",
                    }),
                  button("All heads", () => this.#point(null, null)),
                ],
          ]
        : el("span.hint", {}, "Point at a head to see what it read."),
    );
  }

  /**
   * @param {string} name
   * @param {Element | null} held what must stay where it is on the screen
   */
  #toggle(name, held = document.activeElement?.closest(".closer") ?? null) {
    if (isSaved()) return this.#choose(name, true);
    if (!this.#findings?.answer.lens.length) return; // only our own network can be changed
    const off = switchedOff(this.#subject?.knobs.ablate);
    const next = off.includes(name) ? off.filter((other) => other !== name) : [...off, name];
    if (this.#subject) this.#subject.knobs = { ...this.#subject.knobs, ablate: next.join("\n") };
    if (held) this.#hold(held);
    this.#host.change({ ablate: next.join("\n") });
  }

  /**
   * Lines come and go above after a click, and a second click must still meet the same cell.
   * @param {Element} part
   */
  #hold(part) {
    const top = part.getBoundingClientRect().top;
    this.#holder?.disconnect();
    const holder = new ResizeObserver(
      () => part.checkVisibility() && scrollBy(0, part.getBoundingClientRect().top - top),
    );
    holder.observe(part.closest(".view") ?? part);
    this.#holder = holder;
    // Until the user moves on.
    for (const name of ["wheel", "pointerdown", "keydown"])
      addEventListener(name, () => holder.disconnect(), { once: true, capture: true, passive: true });
  }
}
