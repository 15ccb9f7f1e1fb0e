// What stands beside a story: memory, the author's note, world info, placeholders and the output options.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Child} from "../shared/dom.js" */
/** @import {Entry, Notes} from "../store/records.js" */
/** @import {OpenStory} from "./open-story.js" */
import { button, el, fill } from "../shared/dom.js";
import { uploadButton } from "../shared/files.js";
import { field, MOST_CHARACTERS, numberField, toggle, update } from "./controls.js";
import { entryView } from "./entry.js";

const FEW_ENTRIES = 200;

const NEW_ENTRY = { keys: [], secondary_keys: [], content: "", constant: false, disabled: false };

export class StoryNotes {
  element = el(".story-notes");
  #story;
  #onChange;
  #shownEntries = FEW_ENTRIES;
  /** @type {Notes | null} */
  #drawn = null;
  /** @type {Map<string, ReturnType<typeof entryView>>} by the log's names for them */
  #views = new Map();
  #list = el(".entries");
  #count = el("span");
  #placeholders = el(".form-row.placeholders");
  #placeholderNames = "";
  #showAll = button("Show all entries", () => {
    [this.#shownEntries, this.#drawn] = [Infinity, null];
    this.draw();
  });
  #aroundEntries;
  #placeholderSection;

  /**
   * @param {() => OpenStory} story
   * @param {Panel} panel
   * @param {() => void} onChange
   * @param {(file: File) => unknown} onFile
   */
  constructor(story, panel, onChange, onFile) {
    this.#story = story;
    this.#onChange = onChange;
    const notes = () => story().log.notes;
    /** @type {(label: string, name: "memory" | "note" | "note_template", rows?: number, hint?: string) => HTMLElement} */
    const text = (label, name, rows = 0, hint = "") =>
      field(
        label,
        () => notes()[name],
        rows,
        hint,
        (value, deletes) => this.#note({ fields: { [name]: value } }, name, deletes),
      );
    /** @type {(label: string, name: "note_depth" | "scan_depth" | "scan_characters", range: object) => HTMLElement} */
    const depth = (label, name, range) =>
      numberField(
        label,
        () => notes()[name],
        range,
        (value) => this.#note({ fields: { [name]: value } }, name),
      );
    /** @type {(label: string, name: "dynamic" | "one_line" | "whole_sentences" | "keep_prompt" | "case_sensitive") => HTMLElement} */
    const option = (label, name) =>
      toggle(
        label,
        () => notes()[name] ?? true,
        (value) => this.#note({ fields: { [name]: value } }),
      );
    const brackets = toggle(
      "Ban brackets (the panel's knob)",
      () => Boolean(panel.knobs.ban_brackets),
      (isOn) => panel.set({ ban_brackets: isOn }),
    );
    panel.onChange((knobs) => Object.assign(brackets.children[0], { checked: Boolean(knobs.ban_brackets) }));
    /** @type {(title: Child, ...content: Child[]) => HTMLDetailsElement} */
    const section = (title, ...content) => el("details.card", {}, el("summary", {}, title), content);

    const memory = section(
      "Memory and author's note",
      text("Memory", "memory", 3, "What the model should always know."),
      text("Author's note", "note", 2, "Style or mood, placed near the end."),
      el(".form-row", {}, text("Note template", "note_template"), depth("Note depth, in turns", "note_depth", {})),
    );
    memory.open = true;
    const scanning = [
      el(
        ".form-row",
        {},
        depth("Scan depth, in turns", "scan_depth", { least: 1 }),
        depth("Or in characters (0 is all)", "scan_characters", { most: MOST_CHARACTERS, empty: "by turns" }),
      ),
      option("Keys must match in case", "case_sensitive"),
      option("Keys that the model writes count at once", "dynamic"),
    ];
    const tools = [
      button("Add an entry", () => this.#add()),
      this.#showAll,
      uploadButton("Add a lorebook…", ".json,.lorebook,.scenario,.png", onFile),
    ];
    const hint = el("p.hint", {}, "The model gets this text in place of each, in the story and its notes.");
    this.#placeholderSection = section("Placeholders", hint, this.#placeholders);
    const output = section(
      "Output",
      [option("One line only", "one_line"), option("End on a whole sentence", "whole_sentences")],
      [option("Always keep the opening", "keep_prompt"), brackets],
    );
    const worldInfo = section(this.#count, this.#list, el(".form-row", {}, tools), scanning);
    this.#aroundEntries = [memory, ...scanning, this.#placeholders, output];
    fill(this.element, memory, worldInfo, this.#placeholderSection, output);
  }

  /** @type {OpenStory["note"]} */
  #note(edit, field, deletes) {
    this.#story().note(edit, field, deletes);
    this.#onChange();
  }

  /** Bring the boxes up to date. None is replaced, as somebody may be typing in it. */
  draw() {
    const { notes, entryIds } = this.#story().log;
    if (notes === this.#drawn) return;
    this.#drawn = notes;
    const { length } = notes.entries;
    fill(this.#count, `World info (${length.toLocaleString("en")} ${length === 1 ? "entry" : "entries"})`);
    this.#showAll.hidden = length <= this.#shownEntries;
    const old = this.#views;
    this.#views = new Map(entryIds.slice(0, this.#shownEntries).map((id) => [id, old.get(id) ?? this.#entry(id)]));
    for (const [id, { element }] of old) if (!this.#views.has(id)) element.remove();
    let next = this.#list.firstElementChild;
    for (const [place, view] of [...this.#views.values()].entries()) {
      if (view.element === next) next = next.nextElementSibling;
      else this.#list.insertBefore(view.element, next);
      view.draw(notes.entries[place], place);
    }
    this.#drawPlaceholders(notes.placeholders ?? {});
    this.#aroundEntries.forEach(update);
  }

  #add() {
    const { length } = this.#story().log.notes.entries;
    if (length >= this.#shownEntries) this.#shownEntries = Infinity;
    this.#note({ entries: { at: length, count: 0, added: [NEW_ENTRY] } });
    this.#list.lastElementChild?.querySelector("input")?.focus();
  }

  /** @param {string} id */
  #entry(id) {
    const place = () => this.#story().log.entryIds.indexOf(id);
    const current = () => this.#story().log.notes.entries[place()];
    const change = (/** @type {Partial<Entry>} */ fields, deletes = false) =>
      this.#note(
        { entries: { at: place(), count: 1, added: [{ ...current(), ...fields }] } },
        `${Object.keys(fields)} ${id}`,
        deletes,
      );
    const remove = () => {
      this.#note({ entries: { at: place(), count: 1, added: [] } });
      this.#list.nextElementSibling?.querySelector("button")?.focus({ preventScroll: true });
    };
    return entryView(current, change, remove);
  }

  /**
   * Only a story that came with placeholders shows them.
   * @param {Record<string, string>} placeholders
   */
  #drawPlaceholders(placeholders) {
    const names = Object.keys(placeholders);
    this.#placeholderSection.hidden = !names.length;
    if (JSON.stringify(names) === this.#placeholderNames) return;
    this.#placeholderNames = JSON.stringify(names);
    const now = () => this.#story().log.notes.placeholders ?? {};
    const boxes = names.map((name) =>
      field(
        name,
        () => now()[name],
        Math.min(4, placeholders[name].split("\n").length),
        "nothing",
        (value, deletes) =>
          this.#note({ fields: { placeholders: { ...now(), [name]: value } } }, `placeholder ${name}`, deletes),
      ),
    );
    fill(this.#placeholders, boxes);
  }
}
