// The model picker: this tab's choice, download progress, and then the model's facts.

/** @import {Database} from "../store/database.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, fill, Messages, progress } from "../shared/dom.js";
import { Channel } from "../shared/server.js";
import { theShell } from "../shared/views.js";
import { Preference } from "../store/preference.js";

/**
 * @param {View} view
 * @param {{offered: string[], anyModel: boolean}} setup
 */
export default async function picker(view, setup) {
  const [{ database, isGuest }, { model }] = await Promise.all([theShell(), view.read()]);
  return new Picker(view, database, model, { ...setup, anyModel: setup.anyModel && !isGuest });
}

export class Picker {
  model = "";
  isReady = false;
  /** Whether the loaded model has a chat template. */
  chats = false;
  hasSnapshots = false;
  #view;
  #setup;
  #preference;
  #status = el("p.facts", { role: "status" });
  #messages = new Messages();
  #offers = el("div.toolbar");
  #channel = new Channel();
  /** Why the chosen model did not load. */
  #failure = "";
  /** @type {(() => void)[]} */
  #listeners = [];

  /**
   * @param {View} view
   * @param {Database} database
   * @param {string} first
   * @param {{offered: string[], anyModel: boolean}} setup
   */
  constructor(view, database, first, setup) {
    this.#view = view;
    this.#setup = setup;
    this.#preference = new Preference(database, "model", { model: first, wasOffered: true });
    fill(view.root, this.#status, this.#messages.element, this.#offers);
    if (setup.anyModel)
      document
        .querySelector("#model input")
        ?.setAttribute("title", "Choose a model, or type a Hub id, a path or NAME@REVISION.");
    // A model that an earlier server offered may mean nothing to this one.
    const { model, wasOffered } = this.#preference.value;
    this.set(setup.offered.includes(model) || (setup.anyModel && !wasOffered) ? model : first);
  }

  /** @param {() => void} listener called when the choice changes, and again when it has loaded */
  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** Resolves once a model is ready. */
  loaded() {
    return new Promise((resolve) =>
      this.isReady ? resolve(true) : this.onChange(() => this.isReady && resolve(true)),
    );
  }

  /** @param {string} model */
  set(model) {
    if (!this.#setup.anyModel && !this.#setup.offered.includes(model)) {
      return this.#messages.show([`This server does not offer ${model}.`], "refusal");
    }
    this.#view.update({ model: { value: model } });
    this.#take(model);
  }

  /** Take what the user chose in Gradio's control, and return it. */
  async choose() {
    const model = (await this.#view.read()).model ?? "";
    if (model !== this.model) this.#take(model);
    return model;
  }

  /** @param {string} model */
  #take(model) {
    if (model === this.model && this.isReady) return;
    this.model = model;
    this.#preference.set({ model, wasOffered: this.#setup.offered.includes(model) });
    this.#load(false);
  }

  /**
   * @param {boolean} mayBeLarge
   * @param {string} [precision] in place of one that did not fit
   */
  #load(mayBeLarge, precision) {
    const announce = (/** @type {boolean} */ isReady) => {
      this.isReady = isReady;
      for (const listener of this.#listeners) listener();
    };
    const handlers = {
      loading: (/** @type {{text: string}} */ message) => fill(this.#status, progress(message)),
      confirm: (/** @type {{text: string}} */ { text }) =>
        fill(
          this.#status,
          `${text}. `,
          button("Download it", () => this.#load(true)),
        ),
      too_large: (/** @type {{text: string, precisions: string[]}} */ { text, precisions }) => {
        const offers = precisions.map((smaller) => button(`Load in ${smaller}`, () => this.#load(mayBeLarge, smaller)));
        this.#failure = text;
        fill(this.#status);
        this.#messages.show([`${text} That rounds the weights, and changes the text.`], "refusal");
        fill(
          this.#offers,
          ...offers,
          button("Try again", () => this.#load(mayBeLarge)),
        );
      },
      ready: (/** @type {{facts: string, note: string, chats: boolean, snapshots: boolean}} */ message) => {
        const { facts, note, chats, snapshots } = message;
        this.hasSnapshots = snapshots;
        this.chats = document.documentElement.toggleAttribute("data-chats", chats);
        fill(this.#status, facts);
        this.#messages.show(note ? [note] : []);
        announce(true);
      },
    };
    // Each view that tried to use the model has said the same.
    for (const refusal of document.querySelectorAll(".messages > .refusal"))
      if (refusal.textContent === this.#failure) refusal.remove();
    this.#messages.show();
    fill(this.#status);
    fill(this.#offers);
    announce(false);
    this.#messages.guard(() =>
      this.#channel
        .follow("model", { model: this.model, large_download: mayBeLarge, precision }, handlers)
        .catch((error) => {
          this.#failure = error.message;
          fill(
            this.#status,
            button("Try again", () => this.#load(mayBeLarge)),
          );
          throw error;
        }),
    )();
  }
}
