// The training-step slider: one prompt and seed at each of a model's snapshots, beside the loss and induction curves.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
import { picture, saveButtons } from "../charts/chart.js";
import { button, el, fill, Messages, progress } from "../shared/dom.js";
import { Channel, Refusal } from "../shared/server.js";
import { ask } from "../shared/views.js";
import { Induction } from "./induction.js";
import { stepCurve } from "./step-curve.js";

/** @typedef {{stops: {step: number, model: string}[], losses: number[][], downloads: boolean}} History */
/** @typedef {{model: string, prompt: string, knobs: Panel["knobs"]}} Asked */
/** @typedef {{text: string, notices: string[], bits: number | null}} Written */

export class Training {
  #prompt = el("textarea", { rows: 2, onchange: () => this.#write() });
  #seed = el("input", { type: "number", min: 0, value: 1, onchange: () => this.#write() });
  #slider = el("input", {
    type: "range",
    min: 0,
    "aria-label": "Training step",
    oninput: () => this.#draw(),
    onchange: () => this.#write(),
  });
  #place = el("p.place");
  #text = el("p.written", { tabindex: 0, role: "group", "aria-label": "Text at this step" });
  #status = el("p.hint", { role: "status" });
  #chart = el(".loss");
  /** @type {Induction} */
  #induction = new Induction(() => this.#open(true));
  #note = el("span.hint");
  #messages = new Messages();
  #body = el(
    "div",
    { hidden: true },
    el(
      ".form-row",
      {},
      el("label.field", {}, el("span", {}, "Prompt at every step"), this.#prompt),
      el("label.field.seed", {}, el("span", {}, "Seed at every step"), this.#seed),
    ),
    this.#place,
    this.#slider,
    el(
      ".beside",
      {},
      el("div", {}, this.#text, this.#status),
      el(
        "div",
        {},
        this.#chart,
        el(
          "footer",
          {},
          this.#note,
          saveButtons("Loss curve", () => this.#curve()),
        ),
        this.#induction.element,
      ),
    ),
  );
  /** @type {HTMLDetailsElement} */
  element = el(
    "details.card.training",
    { hidden: true, ontoggle: () => (this.#opening = this.#open()) },
    el("summary", {}, "Watch it learn"),
    this.#body,
    this.#messages.element,
  );
  #opening = Promise.resolve();
  #channel = new Channel();
  #model = "";
  /** @type {History | null} */
  #history = null;
  /** Finished texts by what was asked, so that going back and forth needs no server. @type {Map<string, Written>} */
  #written = new Map();
  /** The prompt's loss by prompt and step, for a model that has no log. @type {Map<string, Map<number, number>>} */
  #scores = new Map();
  /** @type {string | null} */
  #running = null;
  #panel;

  /**
   * @param {{panel: Panel, picker: Picker}} controls
   * @param {string} prompt to begin with
   */
  constructor({ panel, picker }, prompt) {
    this.#panel = panel;
    this.#prompt.value = prompt;
    const follow = () => {
      const model = picker.isReady && picker.hasSnapshots ? picker.model : "";
      if (model === this.#model) return;
      this.#model = model;
      this.element.hidden = !model;
      this.#open();
    };
    picker.onChange(follow);
    panel.onChange(() => this.#draw());
    follow();
  }

  /** The snapshots are listed anew each time, as training may have gone on. */
  #open = this.#messages.guard(async (/** @type {boolean} */ atTheEnd = false) => {
    const model = this.#model;
    this.#channel.stop();
    this.#history = this.#running = null;
    this.#body.hidden = true;
    this.#written.clear();
    this.#scores.clear();
    this.#induction.clear();
    this.#messages.show();
    if (!model || !this.element.open) return;
    /** @type {History} */
    const history = await ask("snapshots", { model });
    if (model !== this.#model || !this.element.open) return;
    if (!history.stops.length) return this.#messages.show([`The snapshots of ${model} are gone.`]);
    this.#history = history;
    this.#slider.max = String(history.stops.length - 1);
    // Opening the card must not start a download.
    this.#slider.value = history.downloads || atTheEnd ? this.#slider.max : "0";
    this.#body.hidden = false;
    await this.#write();
  });

  /** @param {string} prompt to open the card on */
  async show(prompt) {
    if (!this.#model) throw new Refusal("This server has no training snapshots of this model.");
    this.#prompt.value = prompt;
    if (this.element.open) return this.#open();
    this.element.open = true;
    await new Promise((done) => this.element.addEventListener("toggle", done, { once: true }));
    await this.#opening;
  }

  get #stop() {
    return this.#history?.stops[this.#slider.valueAsNumber];
  }

  /** @returns {Asked} */
  #asked() {
    const knobs = this.#panel.changed({ ...this.#panel.knobs, n: 1, seed: this.#seed.value });
    return { model: this.#stop?.model ?? "", prompt: this.#prompt.value, knobs };
  }

  #write = this.#messages.guard(async (/** @type {boolean} */ mayBeLarge = false) => {
    if (!this.#seed.value) this.#seed.value = "1"; // an empty one would mean another seed at each step
    await this.#panel.values();
    const [stop, asked] = [this.#stop, this.#asked()];
    const key = JSON.stringify(asked);
    if (!stop || key === this.#running) return;
    this.#channel.stop();
    this.#running = this.#written.has(key) ? null : key;
    this.#draw();
    if (!this.#running) return;
    /** @type {(show: (message: any) => unknown) => (message: any) => unknown} */
    const ifInView = (show) => (message) => key === JSON.stringify(this.#asked()) && show(message);
    const handlers = {
      loading: ifInView((message) => fill(this.#status, progress(message))),
      text: ifInView(({ text }) => {
        this.#show(asked, text);
        fill(this.#status, "Writing…");
      }),
      moved: () => this.#open(true),
      confirm: (/** @type {{text: string}} */ { text }) => {
        this.#running = null;
        fill(
          this.#status,
          `${text}. `,
          button("Download it", () => this.#write(true)),
        );
      },
      end: (/** @type {Written} */ written) => {
        this.#running = null;
        this.#written.set(key, written);
        const scores = this.#scores.get(asked.prompt) ?? new Map();
        if (written.bits !== null) this.#scores.set(asked.prompt, scores.set(stop.step, written.bits));
        this.#draw();
        this.#induction.measure([stop], false);
      },
    };
    const payload = {
      ...asked,
      step: stop.step,
      large_download: mayBeLarge,
      score_prompt: !this.#history?.losses.length,
    };
    await this.#channel.follow("snapshot-text", payload, handlers).catch((error) => {
      this.#running = null;
      this.#draw();
      throw error;
    });
  });

  /** Shows only a text that was written with what the controls say now. */
  #draw() {
    const stop = this.#stop;
    if (!stop || !this.#history) return;
    const { stops, losses, downloads } = this.#history;
    const asked = this.#asked();
    const written = this.#written.get(JSON.stringify(asked));
    const step = `Step ${stop.step.toLocaleString("en")} of ${stops[stops.length - 1].step.toLocaleString("en")}`;
    const loss = losses.find(([at]) => at === stop.step)?.[2] ?? written?.bits;
    const kind = losses.length ? "held-out loss" : "loss on the prompt";
    fill(this.#place, el("b", {}, step), typeof loss === "number" && ` · ${kind} ${loss.toFixed(3)} bits per byte`);
    this.#slider.ariaValueText = step;
    this.#show(asked, written?.text ?? "");
    this.#messages.show(written?.notices);
    if (written) fill(this.#status, `${asked.model} · ${this.#panel.describe(asked.knobs)}`);
    else if (this.#running === JSON.stringify(asked)) fill(this.#status, "Writing…");
    else
      fill(
        this.#status,
        button("Write at this step", () => this.#write()),
      );
    fill(this.#chart, picture(this.#curve(), Math.max(280, this.#chart.clientWidth), 220));
    this.#induction.draw({
      model: this.#model,
      stop,
      others: downloads ? (written ? [stop] : []) : stops,
      axis: this.#axis,
    });
    fill(
      this.#note,
      downloads && "Each step is a download of the whole model. ",
      !losses.length && "There is no training log, so this is the loss on your prompt at the steps you visit.",
    );
  }

  /**
   * @param {Asked} asked
   * @param {string} text
   */
  #show({ prompt }, text) {
    fill(this.#text, el("b", {}, prompt), text);
  }

  #curve() {
    const { losses = [] } = this.#history ?? {};
    const visited = [...(this.#scores.get(this.#prompt.value) ?? [])].sort(([one], [other]) => one - other);
    const lines = losses.length
      ? [
          { name: "Held out", points: losses.map(([step, , loss]) => [step, loss]) },
          { name: "Training", points: losses.map(([step, loss]) => [step, loss]) },
        ]
      : [{ name: "Prompt", points: visited }];
    return stepCurve({ title: "Loss in bits per byte", subtitle: this.#model }, lines, this.#axis);
  }

  get #axis() {
    const { stops = [], downloads = false } = this.#history ?? {};
    return { step: this.#stop?.step ?? 0, last: stops.at(-1)?.step ?? 0, logarithmic: downloads };
  }
}
