// All that this browser holds: texts, stories, presets and results, and a trash to take them back from.

/** @import {Database} from "../store/database.js" */
/** @import {Item} from "../store/records.js" */
import { bundlesIn, isReport } from "../report/format.js";
import { button, el, Messages, refill } from "../shared/dom.js";
import { uploadButton } from "../shared/files.js";
import { count } from "../shared/format.js";
import { chatTab, compareTab, scoreTab, storyTab, thePanel, writeTab } from "../shared/views.js";
import { importBundles, readBackup } from "../store/backup.js";
import { isDate, newItem } from "../store/records.js";

const FEW = 12;
const SECTIONS = {
  story: "Stories",
  text: "Texts",
  chat: "Chats",
  preset: "Presets",
  comparison: "Comparisons",
  score: "Scores",
};
const TABS = {
  text: ["write", writeTab],
  chat: ["chat", chatTab],
  story: ["story", storyTab],
  comparison: ["compare", compareTab],
  score: ["score", scoreTab],
};

export class Library {
  #database;
  #showTab;
  #messages = new Messages();
  #list = el(".library-list");
  #search = el("input", {
    type: "search",
    placeholder: "Find by name…",
    "aria-label": "Find in the library",
    oninput: () => this.#draw(),
  });
  #unfolded = new Set();
  #renaming = "";

  /**
   * @param {{database: Database, folder: string, exportAll: () => unknown}} storage
   * @param {(name: string) => void} showTab
   */
  constructor({ database, folder, exportAll }, showTab) {
    this.#database = database;
    this.#showTab = showTab;
    const importer = uploadButton(
      "Import…",
      ".json,.html,.htm",
      this.#messages.guard((/** @type {File} */ file) => this.#import(file)),
    );
    /** @type {HTMLDialogElement} */
    this.element = el(
      "dialog.library",
      {
        "aria-label": "Library",
        onclick: (/** @type {Event} */ { target }) => target === this.element && this.element.close(),
      },
      el(
        ".library-body",
        {},
        el(
          ".toolbar",
          {},
          el("h2", {}, "Library"),
          this.#search,
          button("Export all", exportAll),
          importer,
          button("Close", () => this.element.close()),
        ),
        el(
          "p.hint",
          {},
          folder
            ? [
                "Everything here is kept in ",
                el("code", {}, folder),
                ", with a text file of each story, text and chat.",
              ]
            : "Everything here is kept in this browser only, for this address. Export it to keep a copy or to move it.",
        ),
        this.#messages.element,
        this.#list,
      ),
    );
    // The first click of a double click moves the rows, so the second would land on another button.
    const once = (/** @type {MouseEvent} */ event) => event.detail > 1 && event.stopPropagation();
    this.element.addEventListener("click", once, { capture: true });
    database.listen(({ items, erased }) => (items || erased) && !this.#renaming && this.#draw());
  }

  open() {
    this.#messages.show();
    this.#renaming = "";
    this.element.showModal();
    this.#draw();
  }

  #draw() {
    if (!this.element.open) return;
    const query = this.#search.value.trim().toLowerCase();
    const found = [...this.#database.items.values()]
      .filter(({ name }) => name.toLowerCase().includes(query))
      .sort((one, other) => other.updated - one.updated);
    const sections = Object.entries(SECTIONS).map(([kind, title]) =>
      this.#section(
        title,
        found.filter((item) => item.kind === kind && !item.deleted),
      ),
    );
    const trash = found.filter(({ deleted }) => deleted);
    const empty =
      !found.length && el("p", {}, query ? "Nothing has that name." : "Whatever you type or generate appears here.");
    refill(
      this.#list,
      empty,
      sections,
      this.#section(
        "Trash",
        trash,
        button("Empty the trash", () => this.#erase(trash)),
      ),
    );
  }

  /**
   * @param {string} title
   * @param {Item[]} items
   * @param {HTMLElement} [tool]
   */
  #section(title, items, tool) {
    const shown = this.#unfolded.has(title) ? items : items.slice(0, FEW);
    const unfold = () => {
      this.#unfolded.add(title);
      this.#draw();
    };
    const more = shown.length < items.length && button(`Show all ${items.length}`, unfold, { class: "link" });
    return (
      items.length > 0 &&
      el(
        "section",
        { "aria-label": title },
        el("h3", {}, title, tool),
        el(
          "ul",
          {},
          shown.map((item) => this.#row(item)),
        ),
        more,
      )
    );
  }

  /** @param {Item} item */
  #row(item) {
    const database = this.#database;
    const name = item.name || "Untitled";
    const tool = (/** @type {string} */ verb, /** @type {() => unknown} */ action) =>
      button(verb, action, { "aria-label": `${verb} ${name}`, "data-key": `${verb} ${item.id}` });
    const time = el(
      "span.hint",
      {},
      isDate(item.updated) && new Date(item.updated).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
    );
    if (item.deleted)
      return el(
        "li",
        {},
        el("span.name", {}, name),
        time,
        tool("Restore", () => database.patch(item.id, { deleted: false })),
      );
    if (item.id === this.#renaming) return el("li", {}, this.#renamer(item));
    const rename = () => {
      this.#renaming = item.id;
      this.#draw();
      this.#list.querySelector("input")?.select();
    };
    const duplicate = async () => {
      const copy = { ...item, ...newItem(item.kind, `${name} (copy)`), named: true };
      await database.create({ item: copy, parts: await database.parts(item.id) });
    };
    const remove = () => {
      database.patch(item.id, { deleted: true });
      this.#messages.offerUndo(`Moved ${name} to the trash.`, () => database.patch(item.id, { deleted: false }));
    };
    const opener = button(name, () => this.#show(item), { class: "name", "data-key": item.id });
    return el(
      "li",
      { "data-item": item.id },
      opener,
      time,
      el("span.tools", {}, tool("Rename", rename), tool("Duplicate", duplicate), tool("Delete", remove)),
    );
  }

  /** @param {Item} item */
  #renamer(item) {
    const box = el("input.name", {
      type: "text",
      value: item.name,
      "aria-label": "New name",
      "data-key": `Rename ${item.id}`,
    });
    const finish = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#renaming = "";
      if (box.value.trim()) this.#database.patch(item.id, { name: box.value.trim(), named: true });
      this.#draw();
    };
    return el("form.toolbar", { onsubmit: finish }, box, el("button.small-button", {}, "Save name"));
  }

  /** @param {Item} item */
  async #show({ id, kind }) {
    this.element.close();
    if (kind === "preset") return (await thePanel()).presets.apply(id);
    const [name, tab] = /** @type {[string, () => Promise<{open: (id: string) => unknown}>]} */ (TABS[kind]);
    this.#showTab(name);
    await (await tab()).open(id);
  }

  /** @param {Item[]} items */
  async #erase(items) {
    const database = this.#database;
    const bundles = await Promise.all(items.map(async (item) => ({ item, parts: await database.parts(item.id) })));
    await Promise.all(items.map(({ id }) => database.erase(id)));
    this.#messages.offerUndo(`Erased ${count(items.length, "item")}.`, () =>
      bundles.map((bundle) => database.create(bundle)),
    );
  }

  /** @param {File} file */
  async #import(file) {
    const text = await file.text();
    /** @type {ReturnType<typeof readBackup>} */
    const { bundles, knobs } = isReport(text) ? { bundles: bundlesIn(text, file.name) } : readBackup(text, file.name);
    const added = await importBundles(this.#database, bundles);
    const panel = await thePanel();
    const hasOwnKnobs = knobs && panel.differences(knobs).length > 0;
    if (hasOwnKnobs) panel.presets.keep("Imported knobs", knobs);
    const known =
      added < bundles.length ? ` ${count(bundles.length - added, "item")} needed no import, being here already.` : "";
    this.#messages.show(
      [`Imported ${count(added, "item")}.${known}${hasOwnKnobs ? " Its panel is the preset “Imported knobs”." : ""}`],
      "good",
    );
  }
}
