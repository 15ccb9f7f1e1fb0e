// "Why this token?" over a section's stored answers.

/** @import {Position} from "../why/why.js" */
/** @import {Surroundings} from "./open.js" */
import { Why } from "../why/why.js";

export class StoredWhy {
  #picker = { model: "", isReady: true };
  #index;
  #why;

  /**
   * @param {Surroundings} surroundings
   * @param {(by: number) => void} step
   */
  constructor({ index, panel }, step) {
    this.#index = index;
    this.#why = new Why({ panel, picker: /** @type {any} */ (this.#picker) }, { use() {}, step });
    this.element = this.#why.element;
    if (index) this.element.ariaLabel += ` (part ${index + 1})`;
  }

  /**
   * @param {string} at the position's key among the answers
   * @param {string} model
   * @param {Partial<Position>} fields
   * @param {string} [view] to open
   */
  show(at, model, fields, view) {
    this.#picker.model = model;
    const order = /** @type {any} */ ({ model, section: this.#index, at });
    this.#why.show({ order, place: 0, defaults: {}, fixed: {}, mayBranch: false, ...fields });
    if (view) this.#why.switchTo(view);
  }
}
