// Taking the text on screen elsewhere, as a link or as code. The box closes when that text changes.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Messages} from "../shared/dom.js" */
/** @import {Viewing} from "../shell/scenes.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
import { button, el, enable, fill } from "../shared/dom.js";
import { copy } from "../shared/files.js";
import { ask, thePanel, theShell } from "../shared/views.js";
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

/**
 * Make a link to what a tab shows, and copy it.
 * @param {object} captured
 * @param {string} holds the end of a sentence about it
 * @param {HTMLElement} holder gets the link's box
 * @param {() => boolean} isStillShown
 */
export async function offerLink(captured, holds, holder, isStillShown = () => true) {
  const { link, needs } = await ask("make-link", { ...captured, lesson: (await theShell()).lessons.place });
  const panel = await thePanel();
  if (!isStillShown()) return;
  const secrets = needs.map((/** @type {string} */ name) => panel.title(name).toLowerCase());
  if (secrets.length) holds += `. It needs the ${secrets.join(" and ")}, which it does not hold`;
  const url = location.origin + location.pathname + PREFIX + link;
  /** @type {HTMLInputElement} */
  const box = el("input", {
    type: "text",
    readonly: true,
    value: url,
    "aria-label": "Link",
    onfocus: () => box.select(),
  });
  const said = el("span.hint", { role: "status" }, `Copy this link; it ${holds}.`);
  fill(
    holder,
    box,
    el(
      ".toolbar",
      {},
      said,
      button("Hide link", () => fill(holder)),
    ),
  );
  if (await copy(url)) fill(said, `Copied. The link ${holds}.`);
}

export class Carry {
  element = el(".carried");
  #text;
  #controls;
  #view;
  /** @type {unknown} the node that the box describes */
  #subject = null;

  /**
   * @param {Manuscript} text
   * @param {{panel: Panel, picker: Picker}} controls
   * @param {Messages} messages
   * @param {() => Partial<Viewing>} view
   */
  constructor(text, controls, messages, view) {
    this.#view = view;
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

  /** @param {typeof replayOf | typeof codeOf} orderOf */
  async #order(orderOf) {
    const knobs = await this.#controls.panel.values();
    const { tree, current } = this.#text;
    if (current.type === "run") return orderOf(tree, current);
    const { model } = this.#controls.picker;
    return { model, ...tree.context(current), knobs, started: startedIn(tree, current, knobs) };
  }

  /** The text with its view, for a link or a lesson's step. */
  async capture() {
    const view = this.#view();
    // Beams are seen only if they are searched again.
    const order = await this.#order(view.view === "beams" ? codeOf : replayOf);
    const length = order.knobs.max_new_tokens ?? this.#controls.panel.neutral.max_new_tokens;
    const isSearch = "most_tokens" in order && order.most_tokens === undefined;
    return { ...order, ...(isSearch && { most_tokens: length }), view };
  }

  /**
   * Whether the box may describe this node, as it is still the one on screen.
   * @param {unknown} node
   */
  #takes(node) {
    if (node === this.#text.current) this.#subject = node;
    return node === this.#text.current;
  }

  /** What follows a place that the model wrote at is no part of its run. */
  get #extent() {
    const { tree, current } = this.#text;
    return tree.chain(current).typed.here ? ", without what follows the place of writing" : "";
  }

  async #link() {
    const { current } = this.#text;
    const holds =
      current.type === "run"
        ? `holds the whole run${this.#extent}, and replays it when opened`
        : "holds this text and the present settings";
    await offerLink(await this.capture(), holds, this.element, () => this.#takes(current));
  }

  async #code() {
    const { current } = this.#text;
    const answer = await ask("code", await this.#order(codeOf));
    if (!this.#takes(current)) return;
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
