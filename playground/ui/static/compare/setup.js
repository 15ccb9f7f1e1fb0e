// The Compare tab's form: columns with their own model and settings, or a sweep of one or two knobs.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Database} from "../store/database.js" */
/** @import {Knobs, Plan, Variant} from "../store/records.js" */
import { button, el, refill, select } from "../shared/dom.js";
import { Refusal } from "../shared/server.js";
import { Preference } from "../store/preference.js";
import { without } from "../text/replay.js";
import { overridden, unusedKnobs } from "./caveats.js";
import { numbersIn, wordsIn } from "./values.js";

const FOLLOW_PANEL = "The knob panel";
export const PINNED = "Pinned from the panel";

/** @typedef {{knob: string, values: string}} Sweep */
/** @typedef {{model: string, settings: string, pinned?: Knobs, name?: string}} Column */
/** @typedef {{mode: string, seeds: string, sweeps: Sweep[], columns: Column[]}} Form */
/** @typedef {{models: string[], anyModel: boolean, mostCells: number}} Offer */

/** @type {Form} */
const FIRST = {
  ...{ mode: "sweep", seeds: "1, 2" },
  sweeps: [
    { knob: "temperature", values: "0.3, 0.8, 1.3" },
    { knob: "", values: "" },
  ],
  columns: [
    { model: "", settings: FOLLOW_PANEL },
    { model: "", settings: "Greedy" },
  ],
};

export class Setup {
  element = el(".card.form");
  #preference;
  #form;
  #panel;
  #picker;
  #offer;
  #onChange;

  /**
   * @param {{database: Database, panel: Panel, picker: Picker}} surroundings
   * @param {Offer} offer
   * @param {() => void} onChange
   */
  constructor({ database, panel, picker }, offer, onChange) {
    this.#preference = new Preference(database, "compare", FIRST);
    this.#form = structuredClone({ ...FIRST, ...this.#preference.value });
    this.#panel = panel;
    this.#picker = picker;
    this.#offer = offer;
    this.#onChange = onChange;
    database.listen(({ items, erased }) => (erased || items?.some(({ kind }) => kind === "preset")) && this.#draw());
    this.#draw();
  }

  /** @param {Partial<Form>} fields */
  set(fields) {
    this.#change(() => Object.assign(this.#form, structuredClone(fields)));
  }

  /** @param {() => unknown} edit */
  #change(edit, redraws = true) {
    edit();
    this.#preference.set(this.#form);
    if (redraws) this.#draw();
    this.#onChange();
  }

  /**
   * @template {string} K
   * @param {string} label
   * @param {Record<K, string>} owner
   * @param {K} key
   * @param {import("../shared/dom.js").Attributes} attributes
   */
  #box(label, owner, key, attributes = {}) {
    const oninput = () => this.#change(() => Object.assign(owner, { [key]: box.value }), false);
    /** @type {HTMLInputElement} */
    const box = el("input", { type: "text", value: owner[key], "aria-label": label, oninput, ...attributes });
    return el("label.field", {}, el("span", {}, label), box);
  }

  /**
   * @param {string} label
   * @param {string[][]} choices
   * @param {string} value
   * @param {(value: string) => unknown} edit
   */
  #menu(label, choices, value, edit) {
    return el(
      "label.field",
      {},
      el("span", {}, label),
      select(label, choices, value, (chosen) => this.#change(() => edit(chosen))),
    );
  }

  /** @param {string} knob */
  #suggested(knob) {
    const slider = this.#panel.declared[knob]?.slider;
    if (!slider) return knob && "off, on";
    const [low, high, step] = slider;
    return [0.1, 0.4, 0.8]
      .map((share) => Number((Math.round((low + share * (high - low)) / step) * step).toFixed(4)))
      .join(", ");
  }

  /**
   * @param {Sweep} sweep
   * @param {number} index
   */
  #sweepFields(sweep, index) {
    const { declared, neutral } = this.#panel;
    // A cell holds one sample; seeds give more.
    const sweepable = Object.entries(declared).filter(
      ([name, { slider }]) => (slider || typeof neutral[name] === "boolean") && name !== "n",
    );
    const choices = [...(index ? [["", "None"]] : []), ...sweepable.map(([name, { title }]) => [name, title])];
    const knob = this.#menu(index ? "Second knob" : "Knob", choices, sweep.knob, (name) =>
      Object.assign(sweep, { knob: name, values: this.#suggested(name) }),
    );
    return [knob, sweep.knob && this.#box(index ? "Second knob's values" : "Values", sweep, "values")];
  }

  /**
   * Version 1 of the browser state knew the user's presets by name.
   * @param {string} settings
   */
  #preset(settings) {
    const all = [...this.#panel.presets.all()];
    return all.find(([id]) => id === settings) ?? all.find(([, { name }]) => name === settings);
  }

  /**
   * @param {Column} column
   * @param {number} index
   */
  #columnRow(column, index) {
    const [letter, { columns }, panel] = ["ABCD"[index], this.#form, this.#panel];
    const own = [
      [FOLLOW_PANEL, FOLLOW_PANEL],
      ...(column.pinned ? [[PINNED, `Pinned: ${panel.describe(column.pinned)}`]] : []),
    ];
    const chosen = this.#preset(column.settings)?.[0] ?? column.settings;
    const choices = [...own, ...[...panel.presets.all()].map(([id, { name }]) => [id, name])];
    if (!choices.some(([id]) => id === chosen)) choices.push([chosen, "A deleted preset"]);
    const models = [["", "As in the picker"], ...this.#offer.models.map((name) => [name, name])];
    const pin = async () => {
      const pinned = { max_new_tokens: panel.neutral.max_new_tokens, ...(await panel.values()) };
      this.#change(() => Object.assign(column, { pinned, settings: PINNED, name: undefined }));
    };
    return el(
      ".form-row",
      {},
      this.#offer.anyModel
        ? this.#box(`Model ${letter}`, column, "model", { list: "offered-models", placeholder: "As in the picker" })
        : this.#menu(`Model ${letter}`, models, column.model, (model) => Object.assign(column, { model })),
      this.#menu(`Settings ${letter}`, choices, chosen, (settings) => Object.assign(column, { settings })),
      button("Pin panel", pin, {
        "aria-label": `Pin panel to ${letter}`,
        title: "Freeze the panel's present settings in this column",
      }),
      columns.length > 2 &&
        button("Remove", () => this.#change(() => columns.splice(index, 1)), { "aria-label": `Remove ${letter}` }),
    );
  }

  #draw() {
    const form = this.#form;
    const mode = this.#menu(
      "What to compare",
      [
        ["sweep", "A sweep of knobs"],
        ["columns", "Models and settings"],
      ],
      form.mode,
      (chosen) => Object.assign(form, { mode: chosen }),
    );
    const add = button("Add a column", () =>
      this.#change(() => form.columns.push({ model: "", settings: FOLLOW_PANEL })),
    );
    const isSweep = form.mode === "sweep";
    refill(
      this.element,
      el(
        ".form-row",
        {},
        mode,
        isSweep && form.sweeps.map((sweep, index) => this.#sweepFields(sweep, index)),
        this.#box("Seeds", form, "seeds"),
        !isSweep && form.columns.length < 4 && add,
      ),
      !isSweep && form.columns.map((column, index) => this.#columnRow(column, index)),
      el(
        "datalist",
        { id: "offered-models" },
        this.#offer.models.map((value) => el("option", { value })),
      ),
    );
  }

  /** @param {Sweep} sweep */
  #swept({ knob, values }) {
    const { title, slider } = this.#panel.declared[knob];
    const example = this.#suggested(knob);
    const asSwitch = (/** @type {string} */ word) => {
      if (!/^(on|off)$/i.test(word))
        throw new Refusal(`${title} cannot take ${word}; list its values like ${example}.`);
      return word.toLowerCase() === "on";
    };
    const parsed = slider
      ? numbersIn(values, { title, example, isWhole: Number.isInteger(slider[2]) })
      : wordsIn(values).map(asSwitch);
    if (!parsed.length) throw new Refusal(`List some values for ${title}, like ${example}.`);
    return parsed.map((value) => ({
      value,
      tick: this.#panel.shown(knob, value),
      label: `${title} ${this.#panel.shown(knob, value)}`,
    }));
  }

  /**
   * @param {Knobs} knobs
   * @returns {Variant[]}
   */
  #sweepVariants(knobs) {
    const [first, second] = this.#form.sweeps;
    if (first.knob === second.knob) throw new Refusal("The two knobs of a sweep must differ.");
    return (second.knob ? this.#swept(second) : [null]).flatMap((other) =>
      this.#swept(first).map(({ value, tick, label }) => ({
        ...{
          model: this.#picker.model,
          x: Number(value),
          tick,
          series: other?.label ?? "",
          label: other ? `${label}, ${other.label}` : label,
        },
        knobs: { ...knobs, [first.knob]: value, ...(other && { [second.knob]: other.value }) },
      })),
    );
  }

  /**
   * A pinned column keeps its Length. A preset says how to write and not how much, so it takes the panel's.
   * @param {Knobs} knobs
   * @param {string[]} seeds
   * @param {string[]} notices gets those about the columns
   * @returns {Variant[]}
   */
  #columnVariants(knobs, seeds, notices) {
    const usual = knobs.max_new_tokens ?? this.#panel.neutral.max_new_tokens;
    return this.#form.columns.map(({ model: named, settings, pinned, name }, x) => {
      const [tick, model, preset] = ["ABCD"[x], named.trim() || this.#picker.model, this.#preset(settings)?.[1]];
      const chosen = settings === FOLLOW_PANEL ? knobs : settings === PINNED ? pinned : preset?.knobs;
      if (!chosen)
        throw new Refusal(
          `The preset of column ${tick} was deleted; choose other settings, or restore it in the Library.`,
        );
      const own = without(chosen, ["n", "seed", "max_new_tokens"]);
      const length = (chosen === pinned ? chosen.max_new_tokens : undefined) ?? usual;
      notices.push(...unusedKnobs(`column ${tick}`, chosen, { seeds, length }));
      const label = `${tick}: ${chosen === pinned && name ? `${name} ` : ""}${model}, ${chosen === preset?.knobs ? preset.name : this.#panel.describe(own)}`;
      return {
        model,
        x,
        tick,
        series: "",
        label: length === usual ? label : `${label}, Length ${length}`,
        knobs: this.#panel.changed({ ...own, max_new_tokens: length }),
      };
    });
  }

  /** @returns {Plan} */
  plan() {
    const { n, seed, ...knobs } = this.#panel.knobs;
    const [seeds, joined] = [wordsIn(this.#form.seeds), this.#form.mode === "sweep"];
    if (!seeds.length) throw new Refusal("Give at least one seed, such as 1.");
    const notices = unusedKnobs("the panel", { n, seed }, { seeds, length: undefined });
    const variants = joined ? this.#sweepVariants(knobs) : this.#columnVariants(knobs, seeds, notices);
    const [cells, most] = [variants.length * seeds.length, this.#offer.mostCells];
    if (cells > most)
      throw new Refusal(`That makes ${cells} cells, and the limit is ${most}; use fewer values or seeds.`);
    const { max_new_tokens: usual } = this.#panel.neutral;
    const longest = Math.max(...variants.map((variant) => Number(variant.knobs.max_new_tokens ?? usual)));
    for (const { knob } of joined ? this.#form.sweeps : [])
      notices.push(...overridden(this.#panel.title(knob), knobs[`${knob}_schedule`], longest));
    return { variants, seeds, notices, joined, axis: joined ? this.#panel.title(this.#form.sweeps[0].knob) : "Column" };
  }
}
