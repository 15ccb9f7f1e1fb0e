// The conversation in the model's template, with its special tokens.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
import { el, fill, Messages } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { ask } from "../shared/views.js";

export class RenderedPrompt {
  #body = el("div");
  #messages = new Messages();
  element = el(
    "details.card",
    { ontoggle: () => this.draw() },
    el("summary", {}, "What the model sees"),
    this.#messages.element,
    this.#body,
  );
  #text;
  #picker;
  #panel;
  #asked = "";

  /**
   * @param {Manuscript} text
   * @param {{picker: Picker, panel: Panel}} controls
   */
  constructor(text, { picker, panel }) {
    this.#text = text;
    this.#picker = picker;
    this.#panel = panel;
    panel.onChange(() => this.draw());
  }

  draw() {
    if (!this.element.open) return;
    const { tree, current } = this.#text;
    const { model, knobs } = current.type === "run" ? current : { model: this.#picker.model, knobs: this.#panel.knobs };
    const order = { model, knobs: { chat_template_kwargs: knobs.chat_template_kwargs }, ...tree.context(current) };
    const asked = JSON.stringify(order);
    if (!order.messages || asked === this.#asked) return;
    this.#asked = asked;
    this.#messages.show();
    fill(this.#body);
    this.#messages.guard(async () => {
      /** @type {{parts: {special: boolean, text: string}[], tokens: number}} */
      const { parts, tokens } = await ask("chat-prompt", order);
      if (asked !== this.#asked) return;
      const shown = parts.map(({ special, text }) => (special ? el("mark", {}, text) : text));
      fill(
        this.#body,
        el("p.hint", {}, `${count(tokens, "token")} in the template of ${order.model}. Special tokens are marked.`),
        el("pre.rendered", { tabindex: 0, role: "group", "aria-label": "Rendered prompt" }, shown),
      );
    })();
  }
}
