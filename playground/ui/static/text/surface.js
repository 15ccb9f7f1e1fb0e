// The writing surface: a real text box, so that input methods and screen readers work, over a copy that holds the shading.

/** @import {Piece} from "./tree.js" */
/** @import {Splice} from "./typing.js" */
import { el, fill } from "../shared/dom.js";
import { placeAfter } from "./merging.js";
import { hover } from "./shading.js";
import { displayed, reveal, Spans } from "./token-text.js";
import { textOf } from "./tree.js";
import { commandOf, difference } from "./typing.js";

const LONG_PASTE = 50_000; // characters; the host may show only a part of them

/**
 * @typedef {object} SurfaceHost
 * @property {(splice: Splice) => void} edit
 * @property {(direction: "undo" | "redo") => unknown} travel
 * @property {() => unknown} submit
 * @property {() => unknown} [submitHere]
 * @property {() => void} [interrupt] before an edit
 * @property {(place: number) => void} [select] a piece, or the place after the last
 */

export class Surface extends Spans {
  #host;
  #shown = "";
  #isCaretPlaced = false;
  #next = el("span.next", { hidden: true });
  /** @type {Element | undefined} */
  #hovered;

  /**
   * @param {{id: string, label: string, placeholder: string}} names
   * @param {SurfaceHost} host
   */
  constructor({ id, label, placeholder }, host) {
    super(el(".token-text.backdrop", { "aria-hidden": "true" }));
    this.#host = host;
    // The last child keeps a line open after a final line break, as a text box does.
    this.element.append(this.#next, el("span.strut"));
    this.input = el("textarea", { "aria-label": label, placeholder, spellcheck: "false" });
    this.box = el(".surface", { id }, el(".layers", {}, this.element, this.input));
    this.#listenToTyping();
    this.#listenToPointer();
  }

  /** Where the user has put the caret, if that is inside the text. */
  get caretInside() {
    const { selectionEnd, value } = this.input;
    return this.#isCaretPlaced && selectionEnd < value.length ? selectionEnd : null;
  }

  /**
   * @param {Piece[]} pieces
   * @param {number} grown how many of them there are up to the last that a run has written
   */
  draw(pieces, grown = 0) {
    const { box, input } = this;
    const shown = displayed(textOf(pieces));
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    super.draw(pieces);
    this.#shown = shown;
    if (input.value === shown) return;
    const { from, to, insert } = difference(input.value, shown, textOf(pieces.slice(0, grown)).length);
    const [hasFocus, isInside] = [document.activeElement === input, grown > 0 && grown < pieces.length];
    // A caret that the user has put into the text stays there while the model writes on.
    const stays = box.ariaBusy === "true" && hasFocus && (input.selectionEnd < from || input.selectionEnd > to);
    input.setRangeText(insert, from, to, stays || input.selectionStart !== input.selectionEnd ? "preserve" : "end");
    this.#isCaretPlaced &&= hasFocus || isInside;
    if (isInside) reveal(box, this.spans[grown - 1]);
    else if (wasAtEnd) box.scrollTop = box.scrollHeight;
  }

  /**
   * Draw what another tab has changed. The selection stays on its words, and a writer's view where it is.
   * @param {() => void} draw
   * @param {(place: number) => number} [moved] where a place in the old text is afterwards
   */
  keepingCaret(draw, moved) {
    const { box, input } = this;
    const { value, selectionStart, selectionEnd, selectionDirection } = input;
    const [top, isPlaced] = [box.scrollTop, this.#isCaretPlaced];
    draw();
    if (!isPlaced) return;
    const after = moved ?? ((place) => placeAfter(place, [difference(value, input.value, Infinity)]));
    const [start, end] = [selectionStart, selectionEnd].map((place) => Math.max(0, after(place)));
    if (start !== input.selectionStart || end !== input.selectionEnd)
      input.setSelectionRange(start, end, selectionDirection);
    [box.scrollTop, this.#isCaretPlaced] = [top, true];
  }

  /**
   * The mark after the text, which stands for the next token.
   * @param {string} label none if empty
   * @param {boolean} hasEnded
   */
  markEnd(label, hasEnded = false) {
    this.#next.hidden = !label;
    this.#next.dataset.label = label;
    this.#next.classList.toggle("ended", hasEnded);
    fill(this.#next);
  }

  /**
   * @param {number | null} place
   * @param {boolean} scroll
   */
  select(place, scroll) {
    const span = place === null ? undefined : (this.spans[place] ?? this.#next);
    this.mark("selected", span);
    if (span && scroll && !span.hidden) reveal(this.box, span);
  }

  /** Scroll to the text box's selection, which a browser shows only while the box has the focus. */
  showSelection() {
    const { selectionStart: from, selectionEnd: to } = this.input;
    const place = this.#placeAt(from);
    const [start, text] = [textOf(this.pieces.slice(0, place)).length, this.spans[place]?.firstChild];
    if (!(text instanceof Text)) return;
    const range = new Range();
    range.setStart(text, from - start);
    range.setEnd(text, Math.min(text.length, to - start));
    this.box.scrollTop +=
      range.getBoundingClientRect().top - this.box.getBoundingClientRect().top - this.box.clientHeight / 3;
    CSS.highlights?.set("found", new Highlight(range));
  }

  #listenToTyping() {
    const { input } = this;
    const host = this.#host;
    input.addEventListener("beforeinput", (event) => {
      if (!event.inputType.startsWith("history")) return host.interrupt?.();
      event.preventDefault();
      host.travel(event.inputType === "historyUndo" ? "undo" : "redo");
    });
    input.addEventListener("input", () => {
      hover(null);
      if (input.value !== this.#shown) host.edit(difference(this.#shown, input.value, input.selectionEnd));
    });
    input.addEventListener("paste", (event) => {
      const text = event.clipboardData?.getData("text/plain") ?? "";
      if (text.length < LONG_PASTE) return;
      event.preventDefault();
      host.interrupt?.();
      host.edit({ from: input.selectionStart, to: input.selectionEnd, insert: text.replace(/\r\n?/g, "\n") });
    });
    input.addEventListener("keydown", (event) => {
      const command = commandOf(event);
      if (!command) return;
      event.preventDefault();
      if (command === "undo" || command === "redo") host.travel(command);
      else (host[command] ?? host.submit)();
    });
    input.addEventListener("focus", () => {
      this.#isCaretPlaced = true;
    });
    input.addEventListener("keyup", ({ key, shiftKey }) => {
      if (!shiftKey && /^(Arrow|Home|End)/.test(key)) host.select?.(this.#placeAt(input.selectionEnd));
    });
    // The box has grown by the next frame; until then the browser would scroll the text away from its shading.
    input.addEventListener("scroll", () => {
      this.box.scrollTop += input.scrollTop;
      input.scrollTop = 0;
    });
  }

  #listenToPointer() {
    const { input } = this;
    const under = (/** @type {MouseEvent} */ { clientX, clientY }) =>
      /** @type {HTMLElement | undefined} */ (
        document.elementsFromPoint(clientX, clientY).find((part) => part.matches(".token, .next"))
      );
    input.addEventListener("pointermove", (event) => {
      const span = event.pointerType === "mouse" && !event.buttons ? under(event) : undefined;
      if (span === this.#hovered) return;
      this.#hovered = span;
      this.mark("hovered", span);
      hover(span);
    });
    input.addEventListener("pointerleave", () => {
      this.#hovered = undefined;
      this.mark("hovered", undefined);
      hover(null);
    });
    input.addEventListener("click", (event) => {
      if (input.selectionStart !== input.selectionEnd) return;
      const place = this.spans.indexOf(/** @type {HTMLElement} */ (under(event)));
      this.#host.select?.(place < 0 ? this.pieces.length : place);
    });
  }

  /**
   * The piece to the right of the caret.
   * @param {number} caret
   */
  #placeAt(caret) {
    let offset = 0;
    const place = this.pieces.findIndex(({ text }) => {
      offset += text.length;
      return offset > caret;
    });
    return place < 0 ? this.pieces.length : place;
  }
}
