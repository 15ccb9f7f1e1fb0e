// "Why this token?": one position as its run met it, or as the panel's knobs would shape it.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Hypothesis, Knobs, RunNode, Token} from "../store/records.js" */
import { picture, saveButtons } from "../charts/chart.js";
import { Inside } from "../inside/inside.js";
import { button, el, fill, Messages, progress, refill } from "../shared/dom.js";
import { bits, visible } from "../shared/format.js";
import { canAsk, isSaved } from "../shared/server.js";
import { ask } from "../shared/views.js";
import { hasParticles, isBeamSearch, without } from "../text/replay.js";
import { takenBack } from "../text/shading.js";
import { panelFor } from "../text/status.js";
import { candidateChart, candidateTable, funnel, rowsOf } from "./candidates.js";
import { curveChart } from "./curve.js";
import { questionOf } from "./question.js";
import { searchView } from "./search.js";

const HINT = "Select a token to see what else the model had in mind, and what each knob did about it.";

/**
 * @typedef {object} Position
 * @property {{model: string, prompt: string, written: number[], sample: number, state: import("../store/records.js").ChainState, messages?: object[], start?: number}} order
 * @property {Knobs} defaults for knobs that the panel leaves open
 * @property {Knobs} fixed whatever the panel says
 * @property {number} place
 * @property {boolean} mayBranch
 * @property {RunNode} [run] that wrote the token, if one stands there
 * @property {Knobs} [knobs] that it was scored with
 * @property {Token} [token]
 * @property {() => object} [story]
 * @property {Hypothesis[][]} [beams]
 * @property {boolean} [isStale]
 */

export class Why {
  element = el("section.why.empty", { "aria-label": "Why this token?" });
  /** @type {string[]} the run's own notices, which stand above */
  alreadySaid = [];
  #messages = new Messages();
  #title = el("h2", { "aria-live": "polite", tabindex: -1 });
  #switches = el(".why-switches");
  #body = el(".why-body");
  #controls;
  #host;
  #inside;
  /** @type {Position | null} */
  #position = null;
  /** @type {{position: Position, knobs: Knobs, inspection: any} | null} */
  #result = null;
  /** @type {Promise<void> | null} */
  #asking = null;
  #isBehind = false;
  #maySpend = false; // on ZeroGPU only a click runs the model, and never a slider or typing
  #followsPanel = false;
  #showAll = false;
  #showSteps = false;
  #view = "candidates";
  #firstStep = 0;

  /**
   * @param {{panel: Panel, picker: Picker}} controls
   * @param {{use: (position: Position, id: number) => unknown, step: (by: number) => void}} host
   */
  constructor(controls, host) {
    this.#controls = controls;
    this.#host = host;
    const arrow = (/** @type {string} */ sign, /** @type {string} */ name, /** @type {number} */ by) =>
      button(sign, () => host.step(by), { "aria-label": name, title: name });
    const arrows = el("span.arrows", {}, arrow("‹", "Previous token", -1), arrow("›", "Next token", 1));
    this.#inside = new Inside(controls.panel, {
      askAgain: () => this.#askNow(),
      change: (knobs) => {
        // As written, the position may have other changes than the panel has.
        const shown = controls.panel.knobsOf("network").map((name) => [name, this.#result?.knobs[name]]);
        [this.#maySpend, this.#followsPanel] = [true, true];
        controls.panel.set({ ...Object.fromEntries(shown), ...knobs });
        if (!this.#asking) this.#refresh();
      },
    });
    const header = el("header", {}, arrows, this.#title, this.#switches);
    this.element.ariaBusy = "false";
    fill(this.element, header, this.#messages.element, this.#body, this.#inside.element);
    controls.panel.onChange(() => {
      this.#followsPanel = true;
      this.#refresh();
    });
    // Nothing is asked for while its tab is hidden.
    new ResizeObserver(() => this.#isBehind && this.#refresh()).observe(this.element);
    this.show(null);
  }

  /**
   * @param {Position | null} position
   * @param {boolean} clicked
   */
  show(position, clicked = false) {
    if (position?.run?.batch !== this.#position?.run?.batch || position?.knobs !== this.#position?.knobs) {
      this.#followsPanel = false;
      if (position?.beams || this.#view === "beams") this.#view = position?.beams ? "beams" : "candidates";
    }
    [this.#position, this.#maySpend] = [position, clicked];
    this.#firstStep = Math.max(0, (position?.place ?? 0) - (position?.run?.start ?? 0) - 1);
    this.element.classList.toggle("empty", !position);
    if (position) return void this.#refresh();
    this.#say(HINT);
  }

  /**
   * Open the view of a link or a lesson. Resolves once it is drawn.
   * @param {import("../shell/scenes.js").Viewing} viewing
   * @param {string} [token] to look inside for, where none stands
   */
  async open({ view, rival, contrast }, token) {
    const own =
      view === "distribution" ? view : this.#position?.beams && view !== "candidates" ? "beams" : "candidates";
    this.#view = ["inside", "what-if", "circuit"].includes(view ?? "") ? "inside" : own;
    if (this.#view === "inside")
      this.#inside.wishFor({ token: token ?? this.#position?.token?.id, versus: rival ?? undefined });
    await this.#askNow();
    if (contrast && this.#view === "inside") await this.#inside.whatIf(contrast, view === "circuit");
  }

  /** What a link keeps of it. */
  get shown() {
    const isInside = this.#view === "inside";
    return {
      view: this.#view === "candidates" && !this.#position?.beams ? null : this.#view,
      ...(isInside && this.#inside.shown),
    };
  }

  /** At a click, which may spend the user's GPU quota. */
  #askNow() {
    this.#maySpend = true;
    return this.#refresh();
  }

  /** @param {string} view */
  switchTo(view) {
    this.#view = view;
    view === "inside" ? this.#askNow() : this.#draw();
  }

  /** What is on screen, for a report. */
  get asked() {
    const { position, knobs = {} } = this.#result ?? {};
    return position && { position, question: questionOf(position, knobs), view: this.#view };
  }

  /** The text has changed, and the chart will follow in a moment. */
  markOutdated() {
    this.#body.classList.add("outdated");
  }

  /** @param {import("../shared/dom.js").Children} words */
  #say(...words) {
    const position = this.#position;
    this.#result = null;
    delete this.element.dataset.view;
    this.#messages.show();
    this.#body.classList.remove("outdated");
    fill(this.#title, position && !position.token ? "What comes next?" : "Why this token?");
    fill(this.#switches);
    fill(this.#body, el("p.hint", {}, words));
  }

  /** One request at a time, and then one more with the latest values: a dragged slider builds no queue. */
  #refresh() {
    this.#isBehind = true;
    if (this.element.offsetParent) this.#asking ??= this.#catchUp();
    return this.#asking;
  }

  async #catchUp() {
    this.element.ariaBusy = "true";
    try {
      while (this.#isBehind && this.element.offsetParent) {
        this.#isBehind = false;
        await this.#messages.guard(() => this.#ask())();
      }
    } finally {
      this.#asking = null;
      this.element.ariaBusy = "false";
    }
  }

  async #ask() {
    const position = this.#position;
    const { panel, picker } = this.#controls;
    if (!position) return;
    const { run, order, token } = position;
    if (order.model !== picker.model) {
      return this.#say(
        `${order.model} wrote this, and the picker has ${picker.model}. `,
        button(`Switch to ${order.model}`, () => picker.set(order.model)),
      );
    }
    if (!picker.isReady) return this.#say("The model is not loaded yet.");
    const chosen = (!this.#followsPanel && (run ?? position).knobs) || panel.knobs;
    const payload = { ...questionOf(position, chosen), may_spend: this.#maySpend };
    const { knobs } = payload;
    if (!canAsk("inspect", order)) return this.#say("This token's candidates were not saved.");
    if (this.#view === "inside" && !canAsk("why", order)) this.#view = "candidates";
    this.#maySpend = false;
    let inspection;
    try {
      inspection = await ask("inspect", payload, (message) => fill(this.#title, progress(message)));
    } catch (error) {
      if (position !== this.#position) return;
      this.#say(
        "There is no chart for these settings. ",
        run && this.#followsPanel && button("Show it as written", () => this.#follow(false)),
      );
      throw error;
    }
    if (position !== this.#position) return;
    if (inspection.costs) {
      return this.#say(
        button("Ask the model", () => this.show(position, true)),
        " It takes a moment of your GPU quota; after that, the sliders are free.",
      );
    }
    this.#result = { position, knobs, inspection };
    const isNews = (/** @type {string} */ notice) => !this.alreadySaid.includes(notice);
    this.#messages.show(inspection.notices.filter(isNews));
    this.#draw();
    if (this.#view !== "inside") return;
    await this.#inside.show({
      identity: JSON.stringify([run?.id, token?.id, order]),
      ...{ order: { ...order, story: payload.story }, knobs, token: token?.id, candidates: inspection.candidates },
      ...{ alreadySaid: [...this.alreadySaid, ...inspection.notices], maySpend: payload.may_spend },
    });
  }

  /** @param {boolean} followsPanel */
  #follow(followsPanel) {
    this.#followsPanel = followsPanel;
    this.#refresh();
  }

  #draw() {
    if (!this.#result) return;
    const { position, knobs, inspection } = this.#result;
    const { token, run, isStale, order } = position;
    const { panel } = this.#controls;
    const titleOf = (/** @type {string} */ stage) => panel.title(stage);
    const name = token ? visible({ label: token.label, text: token.text }) : "";
    const question = token ? `Why ${name} ?` : "What comes next?";
    const subtitle = `${order.model} · ${panel.describe(without(knobs, ["seed", "max_new_tokens"]))}`;
    const rows = rowsOf(inspection, token, { all: this.#showAll, titleOf });
    const curve =
      inspection.curve &&
      curveChart(inspection.curve, {
        title: token ? `The distribution at ${name}` : "The next token's distribution",
        subtitle,
        token: name,
        titleOf,
      });
    const use = (/** @type {number} */ id) => {
      this.#title.focus({ preventScroll: true });
      this.#host.use(position, id);
    };
    const more = () => {
      this.#showAll = !this.#showAll;
      this.#draw();
    };
    const steps = () => {
      this.#showSteps = !this.#showSteps;
      this.#draw();
    };
    const turnTo = (/** @type {number} */ step) => {
      this.#firstStep = step;
      this.#draw();
    };
    const note = isBeamSearch({ knobs })
      ? "Beams draw nothing: they keep the likeliest whole texts."
      : hasParticles({ knobs })
        ? "With particles, a token's chance also depends on the texts that can follow it."
        : !inspection.stages.length && "No knob is on, so tokens are drawn as the model gives them.";
    fill(
      this.#title,
      token ? ["Why ", el("code", {}, name), " ?"] : question,
      el("small", {}, `entropy ${bits(inspection.entropy).toFixed(1)} bits`),
    );
    this.#drawSwitches(position);
    this.#body.classList.remove("outdated");
    this.#body.dataset.view = this.element.dataset.view = this.#view;
    refill(
      this.#body,
      takenBack(token?.back).map((line) => el("p.hint.stale", {}, `${line}. The run went back and drew again.`)),
      isStale &&
        el(
          "p.hint.stale",
          {},
          "This token was written before you edited the text in front of it. These are the choices that the model had then.",
        ),
      el(
        ".candidates",
        {},
        candidateTable(rows, position.mayBranch ? use : null, this.#showSteps),
        el(
          "footer",
          {},
          button(this.#showAll ? "Show fewer" : `Show all ${inspection.candidates.length}`, more, {
            class: "link",
            "data-key": "more",
          }),
          curve &&
            inspection.stages.length > 0 &&
            button(this.#showSteps ? "Hide the stages" : "Show each stage", steps, {
              class: "link",
              "data-key": "steps",
            }),
          saveButtons("Candidates", () => candidateChart(question, subtitle, rows)),
        ),
      ),
      el(
        ".distribution",
        {},
        curve && picture(curve, 360, 190),
        funnel(inspection, titleOf),
        note && el("p.hint", {}, note),
        el("footer", {}, curve && saveButtons("Distribution", () => curve)),
      ),
      run &&
        position.beams &&
        searchView(run, position.beams, {
          room: this.#body.clientWidth,
          firstStep: this.#firstStep,
          knobs: panel.describe(run.knobs),
          turnTo,
        }),
    );
  }

  /** @param {Position} position */
  #drawSwitches({ run, beams, knobs, order }) {
    const { panel } = this.#controls;
    const choice = (
      /** @type {string} */ name,
      /** @type {boolean} */ isOn,
      /** @type {() => void} */ choose,
      kind = "",
    ) => button(name, choose, { class: kind, "aria-pressed": String(isOn) });
    const view = (/** @type {string} */ name, title = name) =>
      choice(
        title,
        this.#view === name.toLowerCase(),
        () => this.switchTo(name.toLowerCase()),
        `for-${name.toLowerCase()}`,
      );
    const own = run ? panelFor(run, panel.knobs) : knobs && { ...knobs, seed: panel.knobs.seed };
    const differs =
      own && !isSaved() && panel.differences({ ...own, max_new_tokens: panel.knobs.max_new_tokens }).length > 0;
    refill(
      this.#switches,
      differs
        ? el(
            "span.segments",
            {},
            choice(run ? "As written" : "As scored", !this.#followsPanel, () => this.#follow(false)),
            choice("With the panel's knobs", this.#followsPanel, () => this.#follow(true)),
          )
        : el("span.hint.wide-only", {}, "Move a slider to see what it does here"),
      el(
        "span.segments.views",
        {},
        view("Candidates"),
        view("Distribution"),
        beams && view("Beams"),
        canAsk("why", order) && view("Inside", "Inside the model"),
      ),
    );
  }
}
