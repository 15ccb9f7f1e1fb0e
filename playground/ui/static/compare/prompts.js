// Compare's many prompts: the lines of its text box, or those of a file, with their references.

/** @import {Messages} from "../shared/dom.js" */
/** @import {Study} from "../store/records.js" */
import { button, el, fill } from "../shared/dom.js";
import { packed, uploadButton } from "../shared/files.js";
import { count } from "../shared/format.js";
import { ask } from "../shared/views.js";

/** @typedef {{prompts: string[], references: string[] | null}} Prompts */

export class ManyPrompts {
  #switch = el("input", { type: "checkbox", onchange: () => this.#draw() });
  #source = el("span.source");
  element = el(".many-prompts", {}, el("label.switch", {}, this.#switch, "Many prompts"), this.#source);
  /** @type {(Prompts & {name: string}) | null} */
  #file = null;
  #upload;
  #onChange;

  /**
   * @param {Messages} messages
   * @param {() => void} onChange
   */
  constructor(messages, onChange) {
    this.#onChange = onChange;
    const read = messages.guard(async (/** @type {File} */ file) => {
      const { prompts, references, notices } = await ask("import-prompts", await packed(file));
      this.#file = { name: file.name, prompts, references };
      messages.show(notices);
      this.#draw();
    });
    this.#upload = uploadButton("From a file…", ".txt,.csv,.tsv,.jsonl,.json", read);
  }

  get isOn() {
    return this.#switch.checked;
  }

  /** @param {boolean} isOn */
  set(isOn) {
    this.#switch.checked = isOn;
    this.#draw();
  }

  /** @param {boolean} isOn */
  useBox(isOn) {
    this.#file = null;
    this.set(isOn);
  }

  /** Where the prompts come from, for a study's record; null for the box. */
  get source() {
    return this.#file?.name ?? null;
  }

  /**
   * Take a study's prompts from its record, unless the box has them.
   * @param {Study} study
   * @param {string} typed
   * @param {boolean} isAskedFor if not, the page was only reloaded, and a box that was edited since stays in use
   */
  restore({ design: { prompts, references }, source }, typed, isAskedFor) {
    this.#file = null;
    if (source || ((isAskedFor || source === undefined) && !this.agreesWith({ prompts, references }, typed)))
      this.#file = { name: source ?? "the saved study", prompts, references };
    this.set(true);
  }

  /**
   * Whether a new study would have these prompts and references.
   * @param {Prompts} design
   * @param {string} typed
   */
  agreesWith({ prompts, references }, typed) {
    return JSON.stringify(this.of(typed)) === JSON.stringify({ prompts, references: references ?? null });
  }

  /**
   * @param {string} typed
   * @returns {Prompts}
   */
  of(typed) {
    const lines = typed.split("\n").filter((line) => line.trim());
    const { prompts, references } = this.#file ?? { prompts: lines, references: null };
    return { prompts, references };
  }

  #draw() {
    const file = this.#file;
    const forget = () => {
      this.#file = null;
      this.#draw();
    };
    const words = file
      ? `${count(file.prompts.length, "prompt")}${file.references ? " and references" : ""} from ${file.name}, in place of the box.`
      : "Each line above is one.";
    fill(this.#source, this.isOn && [el("span.hint", {}, words), file ? button("Use the box", forget) : this.#upload]);
    this.#onChange();
  }
}
