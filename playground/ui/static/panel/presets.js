// The preset menu: the server's presets, and the user's own, each a record in the library.

/** @import {Database} from "../store/database.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Panel} from "./panel.js" */
import { button, dropdown, el, enable, fill } from "../shared/dom.js";
import { download, packed, uploadButton } from "../shared/files.js";
import { Refusal } from "../shared/server.js";
import { ask } from "../shared/views.js";
import { newItem } from "../store/records.js";
import { without } from "../text/replay.js";

// These say how much to write, not how, so a preset that is silent on them leaves them alone.
const KEPT = ["max_new_tokens", "seed", "n"];
const ADDONS = ["hooks", "soft_prompt"];

export class Presets {
  #panel;
  #database;
  #builtIn;
  #drawn = "";
  /** @type {HTMLSelectElement} */
  #menu = el("select", { "aria-label": "Preset", onchange: () => this.apply(this.#menu.value) });
  #name = el("input", { type: "text", placeholder: "Name", "aria-label": "Preset name" });
  #update;
  #delete;

  /**
   * @param {Panel} panel
   * @param {Database} database
   * @param {Record<string, Knobs>} builtIn
   * @param {string} chosen a built-in preset's name, or an item's id
   */
  constructor(panel, database, builtIn, chosen) {
    this.#panel = panel;
    this.#database = database;
    this.#builtIn = builtIn;
    this.chosen = chosen;
    const guarded = (/** @type {() => unknown} */ action) => panel.messages.guard(action);
    const save = button(
      "Save",
      guarded(() => this.#save()),
    );
    this.#name.addEventListener("keydown", ({ key }) => key === "Enter" && save.click());
    this.#update = button(
      "Update",
      guarded(() => this.#overwrite()),
      { title: "Give the chosen preset the present knobs" },
    );
    this.#delete = button("Delete", () => this.#remove());
    const importer = uploadButton(
      "Import…",
      ".json,.presets,.yaml,.yml,.settings,.preset,.txt",
      panel.messages.guard((/** @type {File} */ file) => this.#import(file)),
    );
    const tools = dropdown(
      "Presets",
      el(".toolbar", {}, this.#name, save),
      el(
        ".toolbar",
        {},
        this.#update,
        this.#delete,
        button(
          "Export",
          guarded(() => this.#export()),
        ),
        importer,
      ),
      el("p.hint", {}, "Imports from KoboldAI, SillyTavern and text-generation-webui too."),
    );
    this.element = el(".toolbar", {}, this.#menu, tools);
    database.listen(({ items, erased }) => (erased || items?.some(({ kind }) => kind === "preset")) && this.draw());
  }

  /** @returns {Map<string, {name: string, knobs: Knobs}>} */
  all() {
    const own = this.#database.list("preset").sort((one, other) => one.name.localeCompare(other.name));
    return new Map([
      ...Object.entries(this.#builtIn).map(
        ([name, values]) => /** @type {const} */ ([name, { name, knobs: this.#panel.changed(values) }]),
      ),
      ...own.map(({ id, name, knobs = {} }) => /** @type {const} */ ([id, { name, knobs }])),
    ]);
  }

  /**
   * The panel as it would be with a preset.
   * @param {Knobs} knobs
   * @returns {Knobs}
   */
  #applied(knobs) {
    const kept = [...KEPT, ...ADDONS, ...this.#panel.secrets];
    return { ...Object.fromEntries(kept.map((name) => [name, this.#panel.knobs[name]])), ...knobs };
  }

  /** The name of the present knobs, which is the chosen preset's only while they are its. */
  get title() {
    const preset = this.all().get(this.chosen);
    if (!preset) return "Unsaved knobs";
    return this.#panel.differences(this.#applied(preset.knobs)).length ? `${preset.name} (changed)` : preset.name;
  }

  draw() {
    const { title } = this;
    const choices = [...this.all()].map(([id, { name }]) => [id, name]);
    const isExact = this.all().get(this.chosen)?.name === title;
    if (this.#drawn !== JSON.stringify([choices, title, this.chosen])) {
      this.#drawn = JSON.stringify([choices, title, this.chosen]);
      fill(
        this.#menu,
        !isExact && el("option", { value: "", hidden: true }, title),
        choices.map(([value, name]) => el("option", { value }, name)),
      );
      this.#menu.value = isExact ? this.chosen : "";
    }
    const isOwn = this.#database.list("preset").some(({ id }) => id === this.chosen);
    enable(this.#update, isOwn);
    enable(this.#delete, isOwn);
  }

  /** @param {string} id */
  apply(id) {
    const panel = this.#panel;
    const [preset, before, was, title] = [this.all().get(id), panel.knobs, this.chosen, this.title];
    if (!preset) return;
    const wereSaved = this.all().get(was)?.name === title;
    this.#choose(id, this.#applied(preset.knobs));
    wereSaved
      ? panel.messages.show()
      : panel.messages.offerUndo(`${preset.name} replaced your knobs.`, () => this.#choose(was, before));
  }

  /**
   * @param {string} id
   * @param {Knobs} [knobs]
   */
  #choose(id, knobs) {
    this.chosen = id;
    if (knobs) this.#panel.setAll(knobs);
    this.#panel.save();
    this.draw();
  }

  /**
   * Store knobs under a name that no other settings have. Returns the preset's id.
   * @param {string} wanted
   * @param {Knobs} knobs
   */
  keep(wanted, knobs) {
    for (let number = 1; ; number++) {
      const name = number > 1 ? `${wanted} (${number})` : wanted;
      const [id, taken] = [...this.all()].find(([, preset]) => preset.name === name) ?? [];
      if (id && JSON.stringify(taken?.knobs) === JSON.stringify(knobs)) return id;
      if (taken) continue;
      const item = { ...newItem("preset", name), knobs };
      this.#database.create({ item, parts: [] });
      return item.id;
    }
  }

  /**
   * Store the present knobs unless a preset has them. Returns the name that they got.
   * @param {string} name
   */
  keepUnsaved(name) {
    const panel = this.#panel;
    if ([...this.all().values()].some(({ knobs }) => !panel.differences(knobs).length)) return "";
    const id = this.keep(name, this.#stated(panel.knobs));
    return this.all().get(id)?.name ?? "";
  }

  /**
   * With the length even at its default, so that loading it brings the length back.
   * @param {Knobs} knobs
   * @returns {Knobs}
   */
  #stated(knobs) {
    return { max_new_tokens: this.#panel.neutral.max_new_tokens, ...knobs };
  }

  async #checkedKnobs() {
    const knobs = without(await this.#panel.values(), [...ADDONS, ...this.#panel.secrets]);
    await ask("export-preset", { name: "", knobs }); // refuses bad values
    return this.#stated(knobs);
  }

  async #save() {
    const wanted = this.#name.value.trim();
    if (!wanted) throw new Refusal("Give the preset a name.");
    this.#choose(this.keep(wanted, await this.#checkedKnobs()));
    this.#name.value = "";
    this.#panel.messages.show([`Saved as ${this.title}, in this browser.`], "good");
  }

  async #overwrite() {
    const [knobs, item] = [await this.#checkedKnobs(), this.#database.items.get(this.chosen)];
    if (!item) return;
    this.#database.patch(item.id, { knobs, updated: Date.now() });
    this.#panel.messages.offerUndo(`Updated ${item.name}.`, () => this.#database.patch(item.id, { knobs: item.knobs }));
  }

  #remove() {
    const item = this.#database.items.get(this.chosen);
    if (!item) return;
    this.#database.patch(item.id, { deleted: true });
    this.#panel.messages.offerUndo(`Deleted ${item.name}. The knobs are as they were.`, () =>
      this.#database.patch(item.id, { deleted: false }),
    );
  }

  async #export() {
    const knobs = await this.#panel.values();
    const name = this.title;
    download(`${name}.json`, (await ask("export-preset", { name, knobs })).content);
  }

  /** @param {File} file */
  async #import(file) {
    /** @type {{name: string, knobs: Knobs, stated: string[], notCarried: string[]}[]} */
    const imported = (await ask("import-presets", await packed(file))).presets;
    const panel = this.#panel;
    const ids = imported.map(({ name, knobs, stated }) =>
      this.keep(name, {
        ...Object.fromEntries(KEPT.filter((knob) => stated.includes(knob)).map((knob) => [knob, knobs[knob]])),
        ...panel.changed(knobs),
      }),
    );
    const names = ids.map((id) => this.all().get(id)?.name);
    const kept = this.all().get(this.chosen)?.name !== this.title && this.keepUnsaved("Before the import");
    this.apply(ids[0]);
    const losses = imported.flatMap(({ notCarried }, index) =>
      notCarried.length ? [`Not carried over from ${names[index]}: ${notCarried.join("; ")}.`] : [],
    );
    const news = `Imported ${names.join(", ")}.${kept ? ` Your knobs are kept as “${kept}”.` : ""}`;
    panel.messages.show([news, ...losses], losses.length ? "notice" : "good");
  }
}
