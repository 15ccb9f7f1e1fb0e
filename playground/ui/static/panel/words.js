// The knobs' titles, and their values in words. It needs no controls, so a saved file has it too.

/** @import {Knobs} from "../store/records.js" */
import { shortened } from "../shared/format.js";

export const ADDONS = { hooks: "Hooks", soft_prompt: "Soft prompt" };

/** @template {{title: string, scope: string, secret?: boolean}} Declared */
export class KnobWords {
  /** @param {{declared: Record<string, Declared>, neutral: Knobs}} knobs */
  constructor({ declared, neutral }) {
    this.declared = declared;
    this.neutral = neutral;
  }

  /**
   * The names of the knobs that act on a step, a sequence, a whole run or the network.
   * @param {"step" | "sequence" | "run" | "network"} scope
   */
  knobsOf(scope) {
    return Object.keys(this.declared).filter((name) => this.declared[name].scope === scope);
  }

  /**
   * Those away from their defaults. A custom sampler that this server lacks is among them, so that it is not overlooked.
   * @param {Knobs} values
   * @returns {Knobs}
   */
  changed(values) {
    const isChanged = (/** @type {[string, unknown]} */ [name, value]) =>
      value !== undefined &&
      (name in this.neutral ? value !== this.neutral[name] : !(name in ADDONS) || String(value) !== "");
    return Object.fromEntries(Object.entries(values).filter(isChanged));
  }

  /** @param {string} name of a knob or a stage */
  title(name) {
    return this.declared[name]?.title ?? Object.entries(ADDONS).find(([own]) => own === name)?.[1] ?? name;
  }

  /**
   * A value in a few characters.
   * @param {string} name
   * @param {Knobs[string]} given
   */
  shown(name, given) {
    const value = given ?? this.neutral[name] ?? "";
    if (value && this.declared[name]?.secret) return `#${String(value).slice(-3)}`; // of its placeholder
    if (typeof value === "boolean") return value ? "on" : "off";
    if (name === "sampler_order") return value === this.neutral[name] ? "as usual" : "changed";
    // The start of a number would read as another number.
    const short = shortened(String(value).replaceAll("\n", ", "), 20).replace(/(?<=\s)[-\d.]+…$/, "…");
    return short || (name === "ablate" ? "off" : "empty");
  }

  /** @param {Knobs} knobs */
  describe(knobs) {
    const parts = Object.entries(this.changed(knobs)).map(([name, value]) =>
      value === true ? this.title(name) : `${this.title(name)} ${this.shown(name, value)}`,
    );
    return parts.join(", ") || "no knob on";
  }
}
