// A story's way in and out: files, lorebooks, and what an earlier release stored.

/** @import {Messages} from "../shared/dom.js" */
/** @import {Story} from "../store/records.js" */
/** @import {OpenStory} from "./open-story.js" */
import { button, dropdown } from "../shared/dom.js";
import { download, packed } from "../shared/files.js";
import { ask } from "../shared/views.js";
import { lineFeedEdits } from "./line-feeds.js";

const EXPORTS = {
  playground: ["Story file", ".json"],
  kobold: ["For KoboldAI", ".kobold.json"],
  text: ["Plain text", ".txt"],
};
const UPGRADED =
  "This story's settings from KoboldAI Lite, such as case, chances and placeholders, now apply. Undo takes that back.";

export class StoryFiles {
  #story;
  #messages;
  #actions;

  /**
   * @param {() => OpenStory} story
   * @param {Messages} messages
   * @param {{show: (story: Story) => void, edit: (action: () => unknown) => void}} actions
   */
  constructor(story, messages, actions) {
    this.#story = story;
    this.#messages = messages;
    this.#actions = actions;
    this.import = messages.guard((/** @type {File} */ file) => this.#import(file));
    this.upgrade = messages.guard(() => this.#upgrade());
  }

  exportMenu() {
    const items = Object.entries(EXPORTS).map(([kind, [label, ending]]) =>
      button(
        label,
        this.#messages.guard(() => this.#export(kind, ending)),
        { class: "item" },
      ),
    );
    return dropdown("Export", items);
  }

  /** @param {File} file */
  async #import(file) {
    const { story, notices, lorebook } = await ask("import-story", await packed(file));
    if (lorebook) this.#actions.edit(() => this.#story().addLorebook(story));
    else this.#actions.show(story);
    const { length } = story.entries;
    const done = lorebook
      ? `Added ${length} ${length === 1 ? "entry" : "entries"} from ${file.name} to the world info. Undo takes that back.`
      : `Imported ${file.name} as a new story.`;
    this.#messages.show([done, ...notices], notices.length ? "notice" : "good");
  }

  /**
   * @param {string} kind
   * @param {string} ending
   */
  async #export(kind, ending) {
    const { givenName: name, log } = this.#story();
    // Plain text needs no server, so it is a way out even when that is down.
    const { content, notices = [] } =
      kind === "text"
        ? { content: log.turns.join("") }
        : await ask("export-story", { story: { ...log.story, name }, kind });
    download(`${name || "story"}${ending}`, content, "text/plain");
    if (notices.length) this.#messages.show(notices, "notice");
  }

  async #upgrade() {
    const open = this.#story();
    for (const edit of lineFeedEdits(open.log)) this.#actions.edit(() => open.note(edit));
    if (!open.mayBeOutdated) return;
    const { notes } = open.log;
    const { story } = await ask("upgrade-story", { story: notes });
    // After a change in the meantime, it waits for the next opening.
    if (!story || open !== this.#story() || notes !== open.log.notes) return;
    this.#actions.edit(() => open.upgrade(story));
    this.#messages.show([UPGRADED], "notice");
  }
}
