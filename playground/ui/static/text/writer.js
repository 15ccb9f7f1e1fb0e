// What Write and Story share: the surface, a run's samples and status, and "why this token?".

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Node, RunNode} from "../store/records.js" */
/** @import {Position} from "../why/why.js" */
/** @import {RunRequest} from "./running.js" */
/** @import {Piece} from "./tree.js" */
/** @import {Splice} from "./typing.js" */
import { button, el, enable, fill, Messages, progress, refill, waiting } from "../shared/dom.js";
import { stateAfter } from "../store/records.js";
import { Why } from "../why/why.js";
import { isBeamSearch } from "./replay.js";
import { stream } from "./running.js";
import { legend } from "./shading.js";
import { effectsOf, movedOn, panelFor, statusOf } from "./status.js";
import { Surface } from "./surface.js";
import { TokenText } from "./token-text.js";
import { piecesOfRuns, Tree } from "./tree.js";

/**
 * @typedef {object} WriterHost
 * @property {() => {tree: Tree, node: Node | null, pieces: Piece[]}} state
 * @property {(splice: Splice) => void} edit
 * @property {(direction: "undo" | "redo") => unknown} travel
 * @property {() => unknown} submit
 * @property {(node: RunNode) => void} choose make this sample the current one
 * @property {(nodes: RunNode[]) => void} save
 * @property {(nodes: RunNode[]) => void} started
 * @property {(nodes: RunNode[]) => void} ended
 * @property {() => void} drawn
 * @property {(selection: Selection) => void} [marked]
 * @property {(run: RunNode) => {story?: () => object, mayBranch: boolean}} contextOf
 * @property {(() => Position | null) | null} next the position after the text; null if only a click asks why
 * @property {(position: Position, id: number) => unknown} use
 */

/** @typedef {{run: RunNode, place: number} | "next" | null} Selection */

export class Writer {
  messages = new Messages();
  status = el("p.status");
  #host;
  #controls;
  #notices = el(".messages.notices", { role: "status" });
  #effects = el("p.effects");
  #movedOn = el("p.moved-on");
  #samples = el(".samples");
  /** @type {Map<RunNode, {text: TokenText, card: HTMLElement, chooser: HTMLElement}>} */
  #cards = new Map();
  /** @type {AbortController | null} */
  #running = null;
  #place = 0; // in the server's line
  /** @type {Selection} */
  #selection = null;
  #tree = new Tree();
  /** @type {Node | null} */
  #node = null;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #pause;
  #stopButton = button("Stop", () => this.stop(), { class: "action stop", title: "Escape" });

  /**
   * @param {{id: string, label: string, placeholder: string}} names
   * @param {{panel: Panel, picker: Picker}} controls
   * @param {WriterHost} host
   */
  constructor(names, controls, host) {
    this.#host = host;
    this.#controls = controls;
    this.surface = new Surface(names, {
      ...host,
      interrupt: () => this.stop(),
      select: (place) => this.#selectPiece(place),
    });
    this.why = new Why(controls, { use: host.use, step: (by) => this.#step(by) });
    controls.panel.onChange(() => this.#drawLines());
    controls.picker.onChange(() => {
      this.#drawLines();
      this.#inspect(false);
    });
  }

  /**
   * The text, its buttons and the lines that describe it.
   * @param {HTMLElement[]} actions
   * @param {HTMLElement[]} tools
   */
  layOut(actions, tools) {
    const bar = el(".actions", {}, actions, this.#stopButton, el("span.spacer"), tools);
    const lines = el(".under-text", {}, this.status, legend());
    return [
      el(".sheet", {}, this.surface.box, bar),
      this.messages.element,
      this.#samples,
      lines,
      this.#movedOn,
      this.#effects,
      this.#notices,
    ];
  }

  get busy() {
    return this.#running !== null;
  }

  stop() {
    const running = this.#running;
    if (!running) return;
    this.#running = null;
    running.abort();
    this.#settle();
  }

  /**
   * @param {Tree} tree
   * @param {RunRequest} request
   */
  async run(tree, request) {
    if (this.busy) return;
    const running = new AbortController();
    this.#running = running;
    this.#place = 0;
    this.messages.show();
    this.draw();
    const host = this.#host;
    /** @type {import("./running.js").RunListener} */
    const listener = {
      loading: (message) => fill(this.status, progress(message)),
      waiting: (place) => {
        this.#place = place;
        this.#drawLines();
      },
      started: (nodes) => {
        host.started(nodes);
        this.#selection = null;
        this.draw();
        this.why.show(null);
        this.surface.box.scrollTop = this.surface.box.scrollHeight;
      },
      grew: () => this.draw(),
      save: host.save,
      ended: (nodes) => {
        host.ended(nodes);
        const run = nodes.find((node) => node === host.state().node) ?? nodes[0];
        // After a single step, the question is what comes next.
        if (host.next)
          this.#selection ??= request.mostTokens === 1 || !run.tokens.length ? "next" : { run, place: run.start };
      },
    };
    try {
      await stream(tree, request, listener, running.signal);
    } finally {
      if (this.#running === running) {
        this.#running = null;
        this.#settle();
      }
    }
  }

  #settle() {
    this.draw();
    this.#inspect(false);
  }

  /**
   * Draw another node, or the same after an edit, and begin at its first token.
   * @param {boolean} isTyping then the model is asked only at a pause
   */
  show(isTyping = false) {
    const { node } = this.#host.state();
    const first = node?.type === "run" && node.tokens.length ? { run: node, place: node.start } : "next";
    this.#selection = this.#host.next ? first : null;
    this.draw();
    clearTimeout(this.#pause);
    if (!isTyping) return this.#inspect(false);
    this.why.markOutdated();
    this.#pause = setTimeout(() => this.#inspect(false), 350);
  }

  draw() {
    const { tree, node, pieces } = this.#host.state();
    [this.#tree, this.#node] = [tree, node];
    this.surface.draw(pieces);
    const reason = node?.type === "run" && pieces.at(-1)?.run === node ? node.end?.reason : undefined;
    const hasEnded = reason === "end of text" || reason === "stop string";
    this.surface.markEnd(
      this.busy ? "" : hasEnded ? `∎ ${reason}` : this.#host.next && pieces.length ? "next ?" : "",
      hasEnded,
    );
    this.#drawSamples();
    this.#mark(false);
    this.#drawLines();
    this.#stopButton.classList.toggle("idle", !this.busy);
    enable(this.#stopButton, this.busy);
    this.surface.box.ariaBusy = String(this.busy);
    this.#host.drawn();
  }

  #drawSamples() {
    const node = this.#node;
    const batch = node?.type === "run" ? this.#tree.batch(node) : [];
    const samples = batch.length > 1 ? batch : [];
    if (samples.length !== this.#cards.size || samples.some((sample) => !this.#cards.has(sample))) {
      this.#cards = new Map(samples.map((sample, index) => [sample, this.#card(sample, index)]));
      fill(
        this.#samples,
        [...this.#cards.values()].map(({ card }) => card),
      );
    }
    for (const [sample, { text, card, chooser }] of this.#cards) {
      text.draw(piecesOfRuns(this.#tree.chain(sample).runs).slice(sample.start));
      const label = card.classList.toggle("chosen", sample === node) ? "✓ Chosen" : "Choose";
      if (chooser.textContent !== label) fill(chooser, label);
    }
  }

  /**
   * @param {RunNode} run
   * @param {number} index
   */
  #card(run, index) {
    const choose = (/** @type {number | null} */ offset) => {
      this.#host.choose(run);
      this.#selection = offset === null ? null : { run, place: run.start + offset };
      this.draw();
      this.#inspect(offset !== null);
    };
    const name = `${isBeamSearch(run) ? "Beam" : "Sample"} ${index + 1}`;
    const [text, chooser] = [
      new TokenText(name, choose),
      button("", () => choose(this.#host.next && run.tokens.length ? 0 : null)),
    ];
    return { text, chooser, card: el(".sample", {}, el("header", {}, name, chooser), text.element) };
  }

  #drawLines() {
    const node = this.#node;
    const { panel } = this.#controls;
    if (node?.type !== "run") {
      const isEdit = node?.parent !== null && this.surface.pieces.some(({ token }) => token);
      fill(
        this.status,
        this.busy
          ? "starting…"
          : node && isEdit && "Your edit is a new branch. The model reads all of this text as its prompt.",
      );
      for (const line of [this.#movedOn, this.#effects, this.#notices]) fill(line);
      return;
    }
    const batch = this.#tree.batch(node);
    const unfinished = this.busy
      ? this.#place
        ? waiting(this.#place)
        : "writing…"
      : "unfinished: another tab is writing it, or it was cut off";
    fill(this.status, this.busy && node.end ? "starting…" : statusOf(node, batch, unfinished));
    fill(this.#effects, node.end && effectsOf(node, batch, panel));
    refill(
      this.#movedOn,
      !this.busy && movedOn("Written", { model: node.model, knobs: panelFor(node, panel.knobs) }, this.#controls),
    );
    const { notices = [] } = batch[0];
    if (this.#notices.textContent !== notices.join(""))
      fill(
        this.#notices,
        notices.map((notice) => el("p.notice", {}, notice)),
      );
    this.why.alreadySaid = notices;
  }

  /**
   * Ask about a token of the same tree that is not on the surface.
   * @param {RunNode} run
   * @param {number} place
   */
  select(run, place) {
    this.#selection = { run, place };
    this.#inspect(true, false);
  }

  /** @param {number} place */
  #selectPiece(place) {
    const { run, place: own } = this.surface.pieces[place] ?? {};
    this.#selection = run && own !== undefined ? { run, place: own } : this.#host.next && "next";
    this.#inspect(Boolean(run) || place === this.surface.pieces.length, false);
  }

  /** @param {number} by */
  #step(by) {
    const { pieces } = this.surface;
    let place = (this.#selectedPiece() ?? pieces.length) + by;
    while (pieces[place] && !pieces[place].token) place += by;
    if (place < 0 || (place >= pieces.length && !this.#host.next)) return;
    this.#selectPiece(Math.min(place, pieces.length));
    this.#mark(true);
  }

  #selectedPiece() {
    const selection = this.#selection;
    const { pieces } = this.surface;
    if (selection === null || selection === "next") return selection && pieces.length;
    const place = pieces.findLastIndex(({ run, place }) => run?.id === selection.run.id && place === selection.place);
    return place < 0 ? null : place;
  }

  /** @param {boolean} scroll */
  #mark(scroll) {
    const selection = this.#selection;
    this.surface.select(this.#selectedPiece(), scroll);
    this.#host.marked?.(selection);
    for (const [run, { text }] of this.#cards)
      text.select(selection !== "next" && selection?.run === run ? selection.place - run.start : null);
  }

  /**
   * @param {boolean} clicked whether the user asked, which may spend their GPU quota
   * @param {boolean} scroll
   */
  #inspect(clicked, scroll = clicked) {
    const selection = this.#selection;
    clearTimeout(this.#pause);
    this.#mark(scroll);
    if (selection === null || selection === "next")
      return this.why.show(selection && !this.busy ? (this.#host.next?.() ?? null) : null, clicked);
    const { run, place } = selection;
    const tokens = this.#tree.tokens(run);
    const { story, mayBranch } = this.#host.contextOf(run);
    const written = tokens.slice(0, place).map(({ id }) => id);
    const beams = this.#tree.batch(run)[0].search;
    this.why.show(
      {
        ...{ run, place, token: tokens[place], story, beams, mayBranch: mayBranch && !this.busy },
        order: {
          model: run.model,
          ...this.#tree.context(run),
          written,
          sample: run.sample,
          state: stateAfter(tokens[place - 1]),
        },
        defaults: { seed: run.seed },
        fixed: { token_healing: run.knobs.token_healing },
        isStale: this.surface.pieces[this.#selectedPiece() ?? -1]?.stale,
      },
      clicked,
    );
  }
}
