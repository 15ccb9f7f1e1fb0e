// The knob panel. Gradio's controls hold the values; other views see those that are away from their defaults.

/** @import {Database} from "../store/database.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {View} from "../shared/views.js" */
import { el, fill, Messages } from "../shared/dom.js";
import { hidden, isLost, revealed } from "../shared/secrets.js";
import { theShell } from "../shared/views.js";
import { Preference } from "../store/preference.js";
import { without } from "../text/replay.js";
import { stageTitles } from "../text/shading.js";
import { Addons } from "./addons.js";
import { Boxes } from "./boxes.js";
import { Presets } from "./presets.js";
import { samplerNews } from "./samplers.js";
import { searchBox } from "./search.js";
import { ADDONS, KnobWords } from "./words.js";

/**
 * @typedef {object} PanelSetup
 * @property {Record<string, Knobs>} presets
 * @property {string} first
 * @property {Knobs} neutral
 * @property {Record<string, string[]>} groups
 * @property {Record<string, {title: string, otherNames: string, help: string, group: string, scope: string, secret: boolean, slider: number[] | null}>} knobs
 * @property {{layout: string, watch: boolean}} samplers
 * @property {{hooks: string[], softPrompts: string[]}} addons
 */

/**
 * @param {View} view
 * @param {PanelSetup} setup
 */
export default async function panel(view, setup) {
  const made = new Panel(view, (await theShell()).database, setup);
  await made.values();
  return made;
}

/** @extends {KnobWords<PanelSetup["knobs"][string]>} */
export class Panel extends KnobWords {
  /** @type {Knobs} as of the last change */
  knobs = {};
  messages = new Messages();
  #view;
  #groups;
  #preference;
  #boxes;
  #labels = "";
  /** @type {Knobs | undefined} those that a lesson, a link or a cell last gave */
  #adopted;
  /** @type {((knobs: Knobs) => void)[]} */
  #listeners = [];

  /**
   * @param {View} view
   * @param {Database} database
   * @param {PanelSetup} setup
   */
  constructor(view, database, setup) {
    super({ declared: setup.knobs, neutral: setup.neutral });
    this.#view = view;
    this.#groups = setup.groups;
    this.#preference = new Preference(database, "panel", {
      preset: setup.first,
      knobs: this.changed(setup.presets[setup.first]),
      adopted: this.#adopted,
    });
    const { preset, knobs, adopted } = this.#preference.value;
    this.#adopted = adopted;
    this.addons = new Addons(setup.addons, this.messages, () => this.knobChanged());
    this.presets = new Presets(this, database, setup.presets, preset);
    this.#boxes = new Boxes(this, view);
    stageTitles.of = (stage) => this.title(stage);
    fill(
      view.root,
      el(".panel-head", {}, this.presets.element, searchBox(this, view, Object.keys(setup.groups))),
      samplerNews(this, setup.samplers),
      this.messages.element,
    );
    this.setAll(knobs);
    if (knobs.soft_prompt) this.#boxes.check();
  }

  /** @param {(knobs: Knobs) => void} listener */
  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** Have the listeners draw again, as when a sampler's code has changed. */
  announce() {
    for (const listener of this.#listeners) listener(this.knobs);
  }

  /** Read the controls. An empty number box gives "", which the server refuses. */
  async values() {
    const shown = Object.entries(await this.#view.read()).map(([name, value]) => [
      name,
      this.declared[name]?.secret ? hidden(String(value ?? "")) : (value ?? ""),
    ]);
    this.#take(this.changed({ ...Object.fromEntries(shown), ...this.addons.values() }));
    return this.knobs;
  }

  knobChanged() {
    this.values();
  }

  /**
   * Gradio reports a move some 20 ms later, in which time the server can already answer.
   * @param {string} name
   * @param {number} value
   */
  sliderMoved(name, value) {
    this.#take(this.changed({ ...this.knobs, [name]: value }));
  }

  /**
   * Set some knobs. A slider stretches to take a value from beyond its ends.
   * @param {Knobs} asked
   */
  set(asked) {
    const knobs = this.#withoutLostSecrets(asked);
    const updates = Object.entries(knobs)
      .filter(([name]) => name in this.declared)
      .map(([name, given]) => {
        const value = revealed(given ?? this.neutral[name]);
        return [name, { value: value === "" && this.declared[name].slider ? null : value, ...this.ends(name, value) }];
      });
    const lacking = Object.keys(this.changed(knobs)).filter((name) => !(name in this.declared || name in ADDONS));
    // After the caller's own message, which would replace this one.
    if (lacking.length) queueMicrotask(() => this.#sayLacking(lacking));
    const all = without(this.changed({ ...this.knobs, ...knobs }), lacking);
    this.addons.set(all);
    this.#boxes.update(Object.fromEntries(updates));
    this.#take(all);
    this.#boxes.checkAgain();
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  ends(name, value) {
    const { slider } = this.declared[name];
    return slider && typeof value === "number"
      ? { minimum: Math.min(slider[0], value), maximum: Math.max(slider[1], value) }
      : {};
  }

  /** @param {Knobs} knobs */
  setAll(knobs) {
    this.set({ ...this.neutral, hooks: undefined, soft_prompt: undefined, ...knobs });
  }

  /**
   * Take settings from elsewhere. The present ones become a preset, unless one has them or they came from elsewhere too.
   * @param {Knobs} knobs
   * @param {string} name for that preset
   * @param {boolean} isQuiet then it speaks only of knobs that it kept
   */
  adopt(knobs, name, isQuiet = false) {
    const before = this.knobs;
    if (!this.differences(knobs).length) return;
    const areOwn = !this.#adopted || this.differences(this.#adopted).length > 0;
    const kept = areOwn && this.presets.keepUnsaved(name);
    this.#adopted = this.changed(knobs);
    this.setAll(knobs);
    if (isQuiet && !kept) return this.messages.show();
    this.messages.offerUndo(kept ? `Your knobs are kept as the preset “${kept}”.` : "The knobs were changed.", () =>
      this.setAll(before),
    );
  }

  /**
   * How some knobs differ from the panel's, as in "Top-p 0.9 (now 1)".
   * @param {Knobs} knobs
   */
  differences(knobs, now = this.knobs) {
    const [then, present] = [this.changed(knobs), this.changed(now)];
    const names = Object.keys({ ...then, ...present }).filter((name) => String(then[name]) !== String(present[name]));
    return names.map(
      (name) => `${this.title(name)} ${this.shown(name, then[name])} (now ${this.shown(name, present[name])})`,
    );
  }

  save() {
    this.#preference.set({ preset: this.presets.chosen, knobs: this.knobs, adopted: this.#adopted });
  }

  /**
   * The knobs, with the panel's own secret in place of one that this page does not know.
   * @param {Knobs} knobs
   */
  #withoutLostSecrets(knobs) {
    const lost = Object.keys(knobs).filter((name) => this.declared[name]?.secret && isLost(knobs[name]));
    for (const name of lost.filter((name) => !this.knobs[name])) {
      const text = `${this.title(name)} is off, as a secret is never saved. Type it again under ${this.declared[name].group}.`;
      queueMicrotask(() => this.messages.element.append(el("p.notice", {}, text)));
    }
    return { ...knobs, ...Object.fromEntries(lost.map((name) => [name, this.knobs[name]])) };
  }

  /** The names of the knobs whose values are never stored. */
  get secrets() {
    return Object.keys(this.declared).filter((name) => this.declared[name].secret);
  }

  /** @param {string[]} names */
  #sayLacking(names) {
    const text = `Left out, as this server has no such sampler: ${names.join(", ")}. Its operator can add it with --sampler.`;
    this.messages.element.append(el("p.notice", {}, text));
  }

  /** @param {Knobs} knobs */
  #take(knobs) {
    const isNews = this.differences(knobs).length > 0;
    this.knobs = knobs;
    if (isNews) this.announce();
    this.presets.draw();
    if (this.differences(this.#preference.value.knobs).length) this.save();
    const labels = Object.entries(this.#groups).map(([title, names]) => {
      const number = names.filter((name) => name in knobs).length;
      return [title, { label: number ? `${title} (${number} active)` : title }];
    });
    if (this.#labels === JSON.stringify(labels)) return;
    this.#labels = JSON.stringify(labels);
    this.#view.update(Object.fromEntries(labels));
  }
}
