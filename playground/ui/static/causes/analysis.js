// One kind of analysis on the server. Its messages fill in a plain record, from which alone the views are drawn.

import { button, el, fill, Messages, progress } from "../shared/dom.js";
import { Channel, canAsk } from "../shared/server.js";

const KEPT = 16;

/**
 * @typedef {object} Found
 * @property {Record<string, number>} figures by part, as far as they have come
 * @property {string[]} [notices]
 * @property {boolean} isDone
 */

/** @template {object} Fields */
export class Analysis {
  /** @type {(Found & Partial<Fields>) | null} */
  record = null;
  /** Resolves when the last request has ended. */
  ended = Promise.resolve();
  #messages = new Messages();
  #progress = el("span");
  #status = el("p.working");
  element = el(".analysis", {}, this.#status, this.#messages.element);
  #channel = new Channel();
  #key = "";
  /** @type {"running" | "halted" | "costs" | "done" | null} */
  #state = null;
  /** @type {Map<string, Found & Partial<Fields>>} */
  #finished = new Map();
  #stream;
  #changed;

  /**
   * @param {string} stream
   * @param {() => void} changed called once a frame at most, when the server has added to the record
   */
  constructor(stream, changed) {
    this.#stream = stream;
    let frame = 0;
    this.#changed = () => {
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(changed);
    };
  }

  get isRunning() {
    return this.#state === "running";
  }

  /**
   * Make `record` the answer to this request. Only a click may spend GPU quota, or start what was stopped.
   * @param {object} request
   * @param {Partial<Fields>} known the fields that the page has already
   * @param {boolean} isClick
   */
  ask(request, known, isClick) {
    const key = JSON.stringify(request);
    if (key === this.#key && !(isClick && (this.#state === "halted" || this.#state === "costs"))) return;
    this.clear();
    if (!canAsk(this.#stream, request)) return;
    this.#key = key;
    const kept = this.#finished.get(key);
    this.record = kept ?? { ...known, figures: {}, isDone: false };
    this.#state = kept ? "done" : "running";
    if (kept) return this.#messages.show(kept.notices);
    this.ended = this.#follow(request, this.record, isClick, () => {
      this.ask(request, known, true);
      this.#changed();
    });
  }

  clear() {
    this.#channel.stop();
    [this.record, this.#key, this.#state] = [null, "", null];
    this.#messages.show();
    fill(this.#status);
  }

  /**
   * @param {object} request
   * @param {Found & Partial<Fields>} record
   * @param {boolean} isClick
   * @param {() => void} again
   */
  async #follow(request, record, isClick, again) {
    const show = (/** @type {{text: string, fraction?: number}} */ message) => fill(this.#progress, progress(message));
    const halt = (/** @type {"halted" | "costs"} */ state, /** @type {string} */ action, words = "") => {
      this.#state = state;
      this.#channel.stop();
      fill(this.#status, button(action, again), words);
      this.#changed();
    };
    show({ text: "Asking the model" });
    fill(
      this.#status,
      this.#progress,
      button("Stop", () => halt("halted", "Start again", "It was stopped.")),
    );
    const handlers = {
      loading: show,
      costs: () => halt("costs", "Work it out", "It takes a moment of your GPU quota."),
      progress: (/** @type {{text: string, fraction: number, figures: object}} */ message) => {
        show(message);
        Object.assign(record.figures, message.figures);
        if (Object.keys(message.figures).length) this.#changed();
      },
      found: (/** @type {{type: string}} */ { type: _type, ...fields }) => {
        Object.assign(record, fields);
        this.#changed();
      },
    };
    const isCurrent = () => record === this.record && this.isRunning;
    await this.#messages.guard(async () => {
      await this.#channel.follow(this.#stream, { ...request, may_spend: isClick }, handlers).catch((error) => {
        if (isCurrent()) halt("halted", "Try again");
        throw error;
      });
    })();
    if (!isCurrent()) return;
    [this.#state, record.isDone] = ["done", true];
    this.#finished = new Map([...this.#finished.set(this.#key, record)].slice(-KEPT));
    fill(this.#status);
    this.#messages.show(record.notices);
    this.#changed();
  }
}
