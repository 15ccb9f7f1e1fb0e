// Lessons on the live page: their menu, `#lesson=NAME`, a visitor's own file, and the running of each step.

/** @import {Child} from "../shared/dom.js" */
/** @import {Database} from "../store/database.js" */
/** @import {Lesson} from "./lesson-reader.js" */
/** @import {Scene} from "./scenes.js" */
import { button, dropdown, el, fill, Messages } from "../shared/dom.js";
import { packed, uploadButton } from "../shared/files.js";
import { Refusal } from "../shared/server.js";
import { ask, thePicker } from "../shared/views.js";
import { inSession } from "../store/preference.js";
import { LessonReader } from "./lesson-reader.js";
import { lessonWriter } from "./lesson-writer.js";
import { stage } from "./scenes.js";

const PREFIX = "#lesson=";
const PLACE = "lm-playground/lesson"; // in sessionStorage, so that a reload keeps it

export class Lessons {
  messages = new Messages();
  #offer;
  #list = el(".lesson-list");
  #dock = el(".view.lesson-dock");
  #reader = new LessonReader({
    show: (scene, _, say) => this.#show(scene, say),
    moved: (index) => this.#remember(index),
    ending: () => this.#ending(),
  });
  #writer;
  /** @type {{name: string, title: string, isOwn: boolean}[]} */
  #offered = [];
  #isFile = false;
  /** @type {Map<string, string>} what the reader chose to run for each model that is not offered; "" is the picker's */
  #allowed = new Map();

  /**
   * @param {Database} database
   * @param {{models: string[], anyModel: boolean}} offer
   */
  constructor(database, offer) {
    this.#offer = offer;
    this.#writer = lessonWriter(database, (file) => this.#openFile(file), readFile);
    const upload = uploadButton(
      "Open a file…",
      ".md,.markdown,.txt",
      this.messages.guard((/** @type {File} */ file) => this.#openFile(file)),
    );
    const add = button("Add to a lesson", () => {
      this.#reader.close();
      this.#writer.open();
    });
    this.menu = dropdown("Lessons", this.#list, el(".toolbar", {}, upload, add));
    this.menu.addEventListener("toggle", () => this.menu.open && this.messages.guard(() => this.#listAll())());
    document.getElementById("knobs")?.prepend(fill(this.#dock, this.#reader.element, this.#writer.element));
    addEventListener("hashchange", () => this.#openAddress());
    if (!this.#openAddress() && !location.hash.startsWith("#run=")) this.#resume();
  }

  /** The open lesson and step as `NAME/STEP`, if others can open it too. */
  get place() {
    const { lesson, index } = this.#reader;
    return lesson && !this.#isFile ? `${lesson.name}/${index + 1}` : "";
  }

  /**
   * Open one of the server's lessons.
   * @type {(place: string, isShown?: boolean) => Promise<void>}
   */
  open = this.messages.guard(async (/** @type {string} */ place, isShown = false) => {
    const [name, step] = place.split("/");
    const [{ lesson }] = await Promise.all([ask("open-lesson", { name }), this.#listAll()]);
    this.#begin(lesson, false, (Number.parseInt(step, 10) || 1) - 1, Boolean(isShown));
  });

  #openAddress() {
    if (!location.hash.startsWith(PREFIX)) return false;
    const place = new URLSearchParams(location.hash.slice(1)).get("lesson") ?? "";
    history.replaceState(null, "", location.pathname + location.search);
    this.open(place);
    return true;
  }

  /** @param {File} file */
  async #openFile(file) {
    this.#begin(await readFile(file), true, 0, false);
  }

  /**
   * @param {Lesson} lesson
   * @param {boolean} isFile
   * @param {number} index
   * @param {boolean} isShown
   */
  #begin(lesson, isFile, index, isShown) {
    this.messages.show();
    this.#writer.close();
    this.#isFile = isFile;
    this.#allowed.clear();
    this.#reader.open(lesson, index, isShown);
    this.#dock.parentElement?.scrollTo(0, 0);
  }

  /** @param {number | null} index */
  #remember(index) {
    const { lesson, element } = this.#reader;
    const state = { lesson, index, isFile: this.#isFile, isShown: element.dataset.state === "shown" };
    inSession(() => (lesson ? sessionStorage.setItem(PLACE, JSON.stringify(state)) : sessionStorage.removeItem(PLACE)));
  }

  #resume() {
    const { lesson, isFile, index, isShown } = inSession(() => JSON.parse(sessionStorage[PLACE])) ?? {};
    if (lesson) isFile ? this.#begin(lesson, true, index, isShown) : this.open(`${lesson.name}/${index + 1}`, isShown);
  }

  async #listAll() {
    if (this.#offered.length) return;
    this.#offered = (await ask("lessons", {})).lessons;
    const items = (/** @type {boolean} */ own) =>
      this.#offered
        .filter(({ isOwn }) => isOwn === own)
        .map(({ name, title }) => button(title, () => this.open(name), { class: "item" }));
    fill(this.#list, items(true), items(true).length > 0 && el("p.hint", {}, "The built-in course"), items(false));
  }

  #ending() {
    const place = this.#isFile ? -1 : this.#offered.findIndex(({ name }) => name === this.#reader.lesson?.name);
    const next = place < 0 ? undefined : this.#offered[place + 1];
    if (!next || next.isOwn !== this.#offered[place].isOwn) return null;
    return button("Next lesson", () => this.open(next.name), { class: "action primary", title: next.title });
  }

  /**
   * A lesson comes from somebody else, so a model that the server does not offer waits for a click.
   * @param {Scene} scene
   * @param {(words: Child) => void} say
   */
  async #show(scene, say) {
    const { models, anyModel } = this.#offer;
    const picker = await thePicker();
    const named = [scene.model, scene.against, ...scene.columns.map(({ model }) => model)];
    const lacking = [...new Set(named)].filter((name) => name && !models.includes(name));
    for (const name of lacking.filter((own) => !this.#allowed.has(own))) {
      const chosen = await new Promise((choose) =>
        say([
          `This step is written for ${name}, which this server does not offer. `,
          anyModel && [button(`Load ${name}`, () => choose(name)), " "],
          button(`Use ${picker.model}`, () => choose("")),
        ]),
      );
      this.#allowed.set(name, chosen);
    }
    const replaced = lacking.filter((name) => !this.#allowed.get(name));
    say(
      replaced.length > 0 &&
        `With ${picker.model} in place of ${replaced.join(", ")}, texts and figures differ from the lesson's.`,
    );
    const run = (/** @type {string} */ name) => this.#allowed.get(name) ?? name;
    const columns = scene.columns.map((column) => ({ ...column, model: run(column.model) }));
    // Another model has other tokens.
    const tokens = replaced.includes(scene.model) && { replay: null, token: null, rival: null };
    await stage({ ...scene, model: run(scene.model), against: run(scene.against), columns, ...tokens }, "lesson");
  }
}

/**
 * @param {File} file
 * @returns {Promise<Lesson>}
 */
async function readFile(file) {
  const { lesson, mistake } = await ask("read-lesson", await packed(file));
  if (mistake) throw new Refusal(mistake);
  return lesson;
}
