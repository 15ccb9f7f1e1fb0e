// What Write and Story share: the surface, a run's samples and status, and "why this token?".

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Node, RunNode} from "../store/records.js" */
/** @import {Position} from "../why/why.js" */
/** @import {RunRequest} from "./running.js" */
/** @import {Piece} from "./tree.js" */
/** @import {Splice} from "./typing.js" */
import { Forks } from "../forks/forks.js";
import { gatherText } from "../report/gather.js";
import { saveAsHtml } from "../report/saving.js";
import { button, el, enable, fill, Messages, progress, refill, waiting } from "../shared/dom.js";
import { ask } from "../shared/views.js";
import { Why } from "../why/why.js";
import { stream } from "./running.js";
import { Samples } from "./samples.js";
import { Selector } from "./selection.js";
import { legend } from "./shading.js";
import { effectsOf, movedOn, panelFor, statusOf } from "./status.js";
import { Surface } from "./surface.js";
import { Tree } from "./tree.js";
import { commandOf } from "./typing.js";

/**
 * @typedef {object} WriterHost
 * @property {() => {tree: Tree, node: Node | null, pieces: Piece[]}} state
 * @property {(splice: Splice) => void} edit
 * @property {(direction: "undo" | "redo") => unknown} travel
 * @property {() => unknown} submit
 * @property {(caret: number) => unknown} [writeAt]
 * @property {(node: RunNode) => void} choose make this sample the current one
 * @property {(nodes: RunNode[]) => void} save
 * @property {(nodes: RunNode[]) => void} started
 * @property {(nodes: RunNode[]) => void} ended
 * @property {() => void} drawn
 * @property {(selection: Selection) => void} [marked]
 * @property {() => object} [reported] more fields for its section of a report
 * @property {(run: RunNode) => {story?: () => object, mayBranch: boolean}} contextOf
 * @property {(() => Position | null) | null} next the position after the text; null if only a click asks why
 * @property {(position: Position, id: number) => unknown} use
 */

/** @typedef {{run: RunNode, place: number} | "next" | null} Selection */

export class Writer {
  messages = new Messages();
  status = el("p.status");
  #host;
  #saver;
  /** @type {Selector} */
  #selector;
  #controls;
  #notices = el(".messages.notices", { role: "status" });
  #effects = el("p.effects");
  #movedOn = el("p.moved-on");
  #samples = new Samples((run, offset) => this.#choose(run, offset));
  /** @type {string | undefined} of a run that gives its text only at the end */
  #ticket;
  /** @type {AbortController | null} */
  #running = null;
  #place = 0; // in the server's line
  #tree = new Tree();
  /** @type {Node | null} */
  #node = null;
  #stopButton = button("Stop", () => this.#askToStop(), { class: "action stop", title: "Escape" });
  #hereButton = button("Write here", () => this.#writeHere(), {
    class: "action",
    hidden: true,
    title: "Write at the caret, and keep what follows (Ctrl+Shift+Enter)",
  });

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
      submitHere: () => this.#writeHere(),
      select: (place) => this.#selector.selectPiece(place),
    });
    addEventListener("keydown", (event) => this.#onKey(event));
    for (const name of ["selectionchange", "keyup", "click"]) addEventListener(name, () => this.#drawHere(), true);
    this.why = new Why(controls, { use: host.use, step: (by) => this.#selector.step(by) });
    this.#selector = new Selector(
      {
        surface: this.surface,
        why: this.why,
        tree: () => this.#tree,
        isBusy: () => this.busy,
        mark: (selection) => {
          for (const view of [this.#samples, this.forks]) view.mark(selection);
        },
      },
      host,
    );
    const gather = () => {
      const state = host.state();
      const more = { forks: this.forks.records.get(state.node?.id ?? -1), ...host.reported?.() };
      return gatherText(state, (run, place) => this.#selector.positionOf(run, place, state.tree), more);
    };
    this.#saver = saveAsHtml(gather, { panel: controls.panel, messages: this.messages, why: this.why });
    this.forks = new Forks(this, host, controls.panel);
    controls.panel.onChange(() => this.#drawLines());
    controls.picker.onChange(() => {
      this.#drawLines();
      this.#selector.inspect(false);
    });
  }

  /**
   * The text, its buttons and the lines that describe it.
   * @param {HTMLElement[]} actions
   * @param {HTMLElement[]} tools
   */
  layOut(actions, tools) {
    const bar = el(".actions", {}, actions, this.#hereButton, this.#stopButton, el("span.spacer"), tools);
    const lines = el(".under-text", {}, this.status, this.#saver, legend(false, true));
    return [
      el(".sheet", {}, this.surface.box, bar),
      this.messages.element,
      this.#samples.answers.element,
      this.#samples.element,
      lines,
      this.forks.element,
      this.#movedOn,
      this.#effects,
      this.#notices,
    ];
  }

  get busy() {
    return this.#running !== null;
  }

  /** Let the server end a run that holds its text back, and send that. Asking again hangs up. */
  #askToStop() {
    const [ticket, running] = [this.#ticket, this.#running];
    this.#ticket = undefined;
    this.forks.stop();
    if (!ticket || !running) return this.stop();
    ask("stop", { ticket }).catch(() => this.#running === running && this.stop());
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
    [this.#place, this.#ticket] = [0, undefined];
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
      started: (nodes, ticket) => {
        host.started(nodes);
        [this.#selector.current, this.#ticket] = [null, ticket];
        this.draw();
        this.why.show(null);
        if (!tree.chain(nodes[0]).typed.here) this.surface.box.scrollTop = this.surface.box.scrollHeight;
      },
      grew: () => this.draw(),
      save: host.save,
      ended: (nodes) => {
        host.ended(nodes);
        const run = nodes.find((node) => node === host.state().node) ?? nodes[0];
        // After a single step, the question is what comes next.
        const isNext = request.mostTokens === 1 || !run.tokens.length;
        if (host.next) this.#selector.current ??= isNext ? "next" : { run, place: run.start };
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
    this.#selector.inspect(false);
  }

  /**
   * Draw another node, or the same after an edit, and begin at its first token.
   * @param {boolean} isTyping then the model is asked only at a pause
   */
  show(isTyping = false) {
    const { node } = this.#host.state();
    const first = node?.type === "run" && node.tokens.length ? { run: node, place: node.start } : "next";
    this.#selector.current = this.#host.next ? first : null;
    this.draw();
    if (isTyping) this.#selector.inspectSoon();
    else this.#selector.inspect(false);
  }

  draw() {
    const { tree, node, pieces } = this.#host.state();
    [this.#tree, this.#node] = [tree, node];
    this.surface.draw(pieces, node?.type === "run" ? pieces.findLastIndex(({ run }) => run === node) + 1 : 0);
    const reason = node?.type === "run" && pieces.at(-1)?.run === node ? node.end?.reason : undefined;
    const hasEnded = reason === "end of text" || reason === "stop string";
    this.surface.markEnd(
      this.busy ? "" : hasEnded ? `∎ ${reason}` : this.#host.next && pieces.length ? "next ?" : "",
      hasEnded,
    );
    for (const view of [this.#samples, this.forks]) view.draw(tree, node);
    this.#drawHere();
    this.#selector.mark(false);
    this.#drawLines();
    this.#saver.hidden = this.busy || !pieces.length;
    this.#saver.classList.toggle("untouched", node?.parent === null);
    this.#stopButton.classList.toggle("idle", !this.busy);
    enable(this.#stopButton, this.busy);
    this.surface.box.ariaBusy = String(this.busy);
    this.#host.drawn();
  }

  /**
   * @param {RunNode} run
   * @param {number} [offset] of the token that was clicked
   */
  #choose(run, offset) {
    this.#host.choose(run);
    const isAsked = offset !== undefined || Boolean(this.#host.next && run.tokens.length);
    this.#selector.current = isAsked ? { run, place: run.start + (offset ?? 0) } : null;
    this.draw();
    this.#selector.inspect(isAsked);
  }

  #drawHere() {
    const isInside = this.#host.writeAt !== undefined && this.surface.caretInside !== null;
    if (this.#hereButton.hidden === isInside) this.#hereButton.hidden = !isInside;
    enable(this.#hereButton, !this.busy);
  }

  #writeHere() {
    const caret = this.surface.caretInside;
    return caret === null || !this.#host.writeAt ? this.#host.submit() : this.#host.writeAt(caret);
  }

  /**
   * The keys work wherever the focus is, as a click on a button takes it from the text.
   * @param {KeyboardEvent} event
   */
  #onKey(event) {
    const target = /** @type {Element} */ (event.target);
    const isInFront = this.surface.box.offsetParent && !target.closest("dialog, details.dropdown, [role=combobox]");
    if (!isInFront || event.defaultPrevented || event.isComposing) return;
    if (event.key === "Escape") return this.#askToStop();
    const command = commandOf(event);
    if (command === "submit") this.#host.submit();
    else if (command === "submitHere") this.#writeHere();
    else if (command && target.closest(".actions")) this.#host.travel(command);
    else return;
    event.preventDefault();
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
   * @param {Piece[]} pieces of the text that holds it, to step through
   * @param {boolean} isAsked whether that may spend GPU quota
   */
  select(run, place, pieces = [], isAsked = true) {
    this.#selector.select(run, place, pieces, isAsked);
  }

  get selection() {
    return this.#selector.current;
  }

  set selection(selection) {
    this.#selector.current = selection;
    this.#selector.inspect(true);
  }
}
