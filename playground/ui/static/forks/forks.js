// "Shade by: outcome": the box for an outcome, the search, and the shading of a writer's text.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Node, RunNode} from "../store/records.js" */
/** @import {Spans} from "../text/token-text.js" */
/** @import {Selection, WriterHost} from "../text/writer.js" */
/** @import {ForksRecord} from "./record.js" */
import { button, el, enable, fill, Messages, progress, select } from "../shared/dom.js";
import { follow } from "../shared/server.js";
import { without } from "../text/replay.js";
import { Tree } from "../text/tree.js";
import { reachOf } from "./record.js";
import { ForksView, inWords } from "./view.js";

const ASK = "Where was it decided? The model writes on from every token, and counts how often your outcome follows.";
const NO_TEXT = "Where was it decided? Let the model write a text first.";
const EFFORTS = [
  ["6", "Rough"],
  ["16", "Usual"],
  ["64", "Fine"],
];

/** @typedef {{surface: Spans, select: (run: RunNode, place: number, pieces: [], isAsked: boolean) => void}} Owner */

export class Forks {
  /** @type {Map<number, ForksRecord>} the latest for each text, by the id of its last run */
  records = new Map();
  #writer;
  #host;
  #panel;
  #tree = new Tree();
  /** @type {RunNode | null} */
  #run = null;
  /** @type {AbortController | null} */
  #running = null;
  #isShaded = false;
  /** @type {Selection} */
  #selection = null;
  #view = new ForksView((place) => this.#select(place));
  #messages = new Messages();
  #hint = el("p.hint");
  #status = el("span.hint", { role: "status" });
  #outcome = el("input", {
    ...{ type: "text", "aria-label": "Outcome", spellcheck: "false", autocapitalize: "off" },
    placeholder: "A word or a regular expression: died|dead",
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && !event.ctrlKey && this.#search(),
  });
  #effort = select("Precision", EFFORTS, "16", () => {});
  #find = button("Find where", () => (this.#running ? this.stop() : this.#search()));
  #search = this.#messages.guard(() => this.#follow());
  element = el(
    "section.card.forks",
    { "aria-label": "Where was it decided?" },
    this.#hint,
    el(".toolbar", {}, this.#outcome, this.#effort, this.#find),
    [this.#status, this.#messages.element, this.#view.element],
  );

  /**
   * @param {Owner} writer
   * @param {WriterHost} host
   * @param {Panel} panel
   */
  constructor(writer, host, panel) {
    this.#writer = writer;
    this.#host = host;
    this.#panel = panel;
  }

  /**
   * @param {Tree} tree
   * @param {Node | null} node
   */
  draw(tree, node) {
    const run = node?.type === "run" && node.end && node.start + node.tokens.length ? node : null;
    const isOther = run?.id !== this.#run?.id;
    [this.#tree, this.#run] = [tree, run];
    if (isOther) {
      this.stop();
      this.#messages.show();
    }
    this.#drawRecord();
  }

  /** @param {Selection} selection */
  mark(selection) {
    if (selection === this.#selection) return;
    this.#selection = selection;
    this.#view.mark(selection && selection !== "next" && this.#holds(selection.run) ? selection.place + 1 : null);
  }

  /** The outcome that the text on screen is shaded by, for a link. */
  get outcome() {
    const isShown = document.documentElement.dataset.shading === "outcome";
    return (isShown && this.records.get(this.#run?.id ?? -1)?.outcome) || "";
  }

  /**
   * Search at the usual precision, as a link or a lesson asks.
   * @param {string} outcome
   */
  find(outcome) {
    [this.#outcome.value, this.#effort.value] = [outcome, "16"];
    return this.#search();
  }

  stop() {
    if (!this.#running) return;
    this.#running.abort();
    this.#running = null;
    fill(this.#status);
    this.#drawRecord();
  }

  /** @param {RunNode | undefined} run */
  #holds(run) {
    return Boolean(this.#run && this.#tree.chain(this.#run).runs.some(({ id }) => id === run?.id));
  }

  /** @param {number} place */
  #select(place) {
    const owner = this.#run && this.#tree.owner(this.#run, place - 1);
    if (owner?.type === "run") this.#writer.select(owner, place - 1, [], false);
  }

  #drawRecord() {
    const record = this.records.get(this.#run?.id ?? -1);
    const [hint, action] = [this.#run ? ASK : NO_TEXT, this.#running ? "Stop" : "Find where"];
    if (this.#hint.textContent !== hint) fill(this.#hint, hint);
    if (this.#find.textContent !== action) fill(this.#find, action);
    enable(this.#find, Boolean(this.#run));
    this.#view.show(record);
    if (!record && !this.#isShaded) return;
    this.#isShaded = Boolean(record);
    const { pieces, spans } = this.#writer.surface;
    for (const [index, { run, place = -1 }] of pieces.entries()) {
      const estimate = run && this.#holds(run) ? record?.tokens[place] : undefined;
      if (!estimate && !spans[index].dataset.outcome) continue;
      spans[index].style.setProperty("--outcome", estimate?.probability.toFixed(2) ?? "0");
      spans[index].dataset.outcome = estimate ? `The outcome's chance after it: ${inWords(estimate)}` : "";
    }
  }

  async #follow() {
    const [tree, run, outcome] = [this.#tree, this.#run, this.#outcome.value];
    if (!run) return;
    if (!outcome) return this.#messages.show(["Type an outcome first, such as a word of the ending."]);
    this.stop();
    const running = new AbortController();
    this.#running = running;
    this.#messages.show();
    this.#view.mark(null);
    fill(this.#status, progress({ text: "starting…" }));
    this.#drawRecord();
    const payload = {
      ...{ model: run.model, ...tree.context(run), story: this.#host.contextOf(run).story?.(), outcome },
      knobs: { ...without(run.knobs, ["n"]), seed: run.seed },
      written: tree.tokens(run).map(({ id }) => id),
      most_tokens: reachOf(run, Number(this.#panel.neutral.max_new_tokens)),
      n: Number(this.#effort.value),
    };
    /** @type {ForksRecord["continuations"]} */
    let continuations = [];
    const take = (/** @type {any} */ { type, text = "writing continuations…", fraction, record }) => {
      fill(this.#status, progress({ text, fraction }));
      if (type !== "picture") return;
      continuations = continuations.concat(record.continuations);
      this.records.set(run.id, { ...record, model: run.model, continuations });
      this.#drawRecord();
    };
    try {
      await follow("forks", payload, take, running.signal);
    } finally {
      if (this.#running === running) this.stop();
    }
  }
}
