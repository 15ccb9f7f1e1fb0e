// Taking the text on screen elsewhere, as a link or as code. The box closes when that text changes.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Messages} from "../shared/dom.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
import { button, el, enable, fill } from "../shared/dom.js";
import { copy } from "../shared/files.js";
import { ask } from "../shared/views.js";
import { codeOf, replayOf } from "../text/replay.js";
import { startedIn } from "../text/started.js";

const PREFIX = "#run=";

/** The link in the address bar, if there is one. It is taken out, so that a reload keeps later work. */
export function takeLink() {
  if (!location.hash.startsWith(PREFIX)) return null;
  const link = location.hash.slice(PREFIX.length);
  history.replaceState(null, "", location.pathname + location.search);
  return link;
}

/**
 * Wait until the secrets that a link needs are typed, and put them among its knobs.
 * @param {{needs: string[], knobs: import("../store/records.js").Knobs}} link
 * @param {Panel} panel
 * @param {Messages} messages
 * @returns {Promise<void>}
 */
export async function askForSecrets({ needs, knobs }, panel, messages) {
  if (!needs.length) return;
  const places = needs.map((name) => `the ${panel.title(name).toLowerCase()} under ${panel.declared[name].group}`);
  const said = el("span", {}, `This link needs a secret that it does not hold. Type ${places.join(" and ")}. `);
  await new Promise((resolve) => {
    const open = async () => {
      const typed = await panel.values();
      if (!needs.every((name) => typed[name])) return void fill(said, `First type ${places.join(" and ")}. `);
      for (const name of needs) knobs[name] = typed[name];
      resolve(messages.show());
    };
    fill(messages.element, el("p.notice", {}, said, button("Open the link", open), " Another key gives another text."));
  });
}

export class Carry {
  element = el(".carried");
  #text;
  #controls;
  /** @type {unknown} the node that the box describes */
  #subject = null;

  /**
   * @param {Manuscript} text
   * @param {{panel: Panel, picker: Picker}} controls
   * @param {Messages} messages
   */
  constructor(text, controls, messages) {
    this.#text = text;
    this.#controls = controls;
    this.buttons = [
      button(
        "Copy link",
        messages.guard(() => this.#link()),
        { class: "action quiet" },
      ),
      button(
        "Show code",
        messages.guard(() => this.#code()),
        { class: "action quiet" },
      ),
    ];
    // Without a run, the box shows the controls, and must not outlive their values.
    const closeIfTyped = () => text.current.type === "text" && this.#close();
    controls.panel.onChange(closeIfTyped);
    controls.picker.onChange(closeIfTyped);
  }

  /** @param {boolean} isWriting */
  follow(isWriting) {
    for (const tool of this.buttons) enable(tool, !isWriting);
    if (this.#subject !== this.#text.current) this.#close();
  }

  #close() {
    this.#subject = null;
    fill(this.element);
  }

  /**
   * @param {string} handler
   * @param {typeof replayOf | typeof codeOf} orderOf
   */
  async #ask(handler, orderOf) {
    const knobs = await this.#controls.panel.values();
    const { tree, current } = this.#text;
    const order =
      current.type === "run"
        ? orderOf(tree, current)
        : {
            model: this.#controls.picker.model,
            ...tree.context(current),
            knobs,
            started: startedIn(tree, current, knobs),
          };
    const answer = await ask(handler, order);
    if (current !== this.#text.current) return null;
    this.#subject = current;
    return answer;
  }

  /** What follows a place that the model wrote at is no part of its run. */
  get #extent() {
    const { tree, current } = this.#text;
    return tree.chain(current).typed.here ? ", without what follows the place of writing" : "";
  }

  async #link() {
    const answer = await this.#ask("make-link", replayOf);
    if (!answer) return;
    const url = location.origin + location.pathname + PREFIX + answer.link;
    /** @type {HTMLInputElement} */
    const box = el("input", {
      type: "text",
      readonly: true,
      value: url,
      "aria-label": "Link",
      onfocus: () => box.select(),
    });
    const needs = answer.needs.map((/** @type {string} */ name) => this.#controls.panel.title(name).toLowerCase());
    const holds =
      (this.#text.current.type === "run"
        ? `holds the whole run${this.#extent}, and replays it when opened`
        : "holds this text and the present settings") +
      (needs.length ? `. It needs the ${needs.join(" and ")}, which it does not hold` : "");
    const said = el("span.hint", { role: "status" }, `Copy this link; it ${holds}.`);
    fill(
      this.element,
      box,
      el(
        ".toolbar",
        {},
        said,
        button("Hide link", () => this.#close()),
      ),
    );
    if (await copy(url)) fill(said, `Copied. The link ${holds}.`);
  }

  async #code() {
    const answer = await this.#ask("code", codeOf);
    if (!answer) return;
    const block = (/** @type {string} */ title, /** @type {string} */ code) => {
      const copier = button("Copy", async () => fill(copier, (await copy(code)) ? "Copied" : "Select it to copy"));
      return el(
        ".code",
        {},
        el("header", {}, title, copier),
        el("pre", { tabindex: 0, role: "group", "aria-label": title }, code),
      );
    };
    const said =
      this.#text.current.type === "run"
        ? `Either prints the text above${this.#extent}.`
        : "Nothing was generated from this text yet. This is the call that Generate would make.";
    fill(
      this.element,
      el(".codes", {}, block("Python", answer.python), block("Command line", answer.shell)),
      el(
        ".toolbar",
        {},
        el("span.hint", {}, said),
        button("Hide code", () => this.#close()),
      ),
    );
  }
}
