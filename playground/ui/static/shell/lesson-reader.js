// A lesson's card: its prose, predictions and pointers. The host puts each step's scene on the page, live or stored.

/** @import {Child} from "../shared/dom.js" */
/** @import {Part} from "./lesson-parts.js" */
/** @import {Scene} from "./scenes.js" */
import { button, el, fill, Messages, refill } from "../shared/dom.js";
import { pointAt, unmet } from "./lesson-parts.js";

/** @typedef {(string | {tag: string, children: Prose, href?: string, part?: Part})[]} Prose */
/** @typedef {{predict: string, choices: string[], answer: string}} Prediction */
/** @typedef {{title: string, before: Prose, prediction: Prediction | null, scene: Scene | null, after: Prose}} Step */
/** @typedef {{name: string, title: string, steps: Step[]}} Lesson */
/**
 * @typedef {object} ReaderHost
 * @property {(scene: Scene, index: number, say: (words: Child) => void) => Promise<unknown>} show resolves once the
 *   scene is on the page. `say` asks or tells the reader something meanwhile.
 * @property {(index: number | null) => void} [moved] to another step, or out of the lesson
 * @property {() => Child} [ending] what follows the last step
 */

const TAGS = /^(p|em|strong|code|pre|[uo]l|li|blockquote|h4|hr|br|table|thead|tbody|t[rhd])$/;
const DIFFERS = "This run differs from the one that the lesson describes, so go by the page. It does not show: ";

/**
 * Strings become text, and only the listed tags are made, wherever the tree came from.
 * @param {Prose} prose
 * @returns {Child[]}
 */
export function drawProse(prose) {
  return prose.map((node) => {
    if (typeof node === "string") return node;
    const { tag, href = "", part } = node;
    const children = drawProse(node.children);
    if (part) return button(children, () => pointAt(part), { class: "pointer-to", title: "Show it on the page" });
    if (href.startsWith("#lesson=")) return el("a", { href }, children);
    if (/^(https?:\/\/|mailto:)/i.test(href)) return el("a", { href, target: "_blank", rel: "noreferrer" }, children);
    return TAGS.test(tag) ? el(tag, { tabindex: tag === "pre" && 0 }, children) : children;
  });
}

export class LessonReader {
  element = el("section.lesson", { "aria-label": "Lesson" });
  /** @type {Lesson | null} */
  lesson = null;
  index = 0;
  #host;
  #heading = el("h3", { tabindex: -1 });
  #body = el(".lesson-body", { tabindex: 0, role: "group", "aria-label": "The lesson's text" });
  /** @type {Map<number, string>} by step */
  #guesses = new Map();
  #turn = 0; // tells a scene that arrives late from the present one

  /** @param {ReaderHost} host */
  constructor(host) {
    this.#host = host;
  }

  /**
   * @param {Lesson} lesson
   * @param {number} index
   * @param {boolean} isShown whether the page has its scene already, as after a reload
   */
  open(lesson, index = 0, isShown = false) {
    this.lesson = lesson;
    this.#guesses.clear();
    return this.go(Math.max(0, Math.min(index, lesson.steps.length - 1)), isShown);
  }

  close() {
    this.lesson = null;
    this.#turn += 1;
    fill(this.element);
    pointAt(null);
    this.#host.moved?.(null);
  }

  /**
   * @param {number} index
   * @param {boolean} isShown
   */
  async go(index, isShown = false) {
    if (!this.lesson) return;
    const { title, steps } = this.lesson;
    const { prediction, before } = steps[index];
    const isLast = index === steps.length - 1;
    this.index = index;
    this.#turn += 1;
    pointAt(null);
    fill(this.#heading, steps[index].title || title);
    refill(
      this.element,
      el(
        "header",
        {},
        el("h2", {}, title),
        button("Close", () => this.close(), { "aria-label": "Close the lesson" }),
      ),
      this.#body,
      el(
        "footer",
        {},
        button("Back", () => this.go(index - 1), { "aria-disabled": String(!index) }),
        el("span.hint", {}, `Step ${index + 1} of ${steps.length}`),
        isLast
          ? (this.#host.ending?.() ?? button("Finish", () => this.close(), { class: "action primary" }))
          : button("Next", () => this.go(index + 1), { class: "action primary" }),
      ),
    );
    fill(this.#body, this.#heading, drawProse(before));
    this.#body.scrollTop = 0;
    if (!isShown) this.#heading.focus({ preventScroll: true });
    if (!prediction || isShown || this.#guesses.has(index)) return this.#reveal(isShown);
    this.#enter("asking");
    this.#body.append(this.#question(prediction));
  }

  /** @param {"asking" | "showing" | "shown"} state */
  #enter(state) {
    this.element.dataset.state = state;
    this.#host.moved?.(this.index);
  }

  /** @param {Prediction} prediction */
  #question({ predict, choices }) {
    const answer = (/** @type {string} */ guess) => {
      this.#guesses.set(this.index, guess);
      this.#heading.focus({ preventScroll: true });
      form.remove();
      this.#reveal(false);
    };
    const box = el("input", { type: "text", "aria-label": "Your guess", placeholder: "Your guess" });
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      answer(box.value.trim());
    };
    const options = choices.map((choice) => button(choice, () => answer(choice), { class: "choice" }));
    /** @type {HTMLFormElement} */
    const form = el(
      "form.prediction",
      { onsubmit },
      el("p", {}, el("b", {}, "Predict: "), predict),
      choices.length ? options : el(".toolbar", {}, box, el("button.small-button", {}, "Show me")),
    );
    return form;
  }

  /** @param {boolean} isShown */
  async #reveal(isShown) {
    const [turn, step] = [this.#turn, this.lesson?.steps[this.index]];
    if (!step?.scene) return this.#enter("shown");
    const { scene, prediction, after } = step;
    const [messages, result] = [new Messages(), el(".outcome", { "aria-live": "polite" })];
    const say = (/** @type {Child} */ words) => messages.show(words ? [words] : []);
    this.#body.append(messages.element, fill(result, el("p.hint", {}, "Setting it up…")));
    this.#enter("showing");
    await messages.guard(async () => {
      if (!isShown) await this.#host.show(scene, this.index, say);
    })();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done))); // some views draw on the next frame
    if (turn !== this.#turn) return;
    const guess = this.#guesses.get(this.index);
    fill(result, prediction && verdict(prediction, guess), drawProse(after));
    const missing = isShown || messages.element.hasChildNodes() ? [] : unmet(scene.claims);
    if (missing.length) say(DIFFERS + missing.map((words) => `“${words}”`).join(", "));
    if (guess !== undefined) this.#body.scrollTop = messages.element.hasChildNodes() ? 0 : result.offsetTop - 4;
    if (!isShown) pointAt(scene.point);
    this.#enter("shown");
  }
}

/**
 * @param {Prediction} prediction
 * @param {string | undefined} guess
 */
function verdict({ predict, answer }, guess) {
  const isRight = guess?.toLowerCase() === answer.toLowerCase();
  const said = guess && (isRight ? `✓ Right: “${guess}”.` : `You said “${guess}”.`);
  return el("p.guessed", {}, guess === undefined && predict, said, answer && !isRight && ` The answer is “${answer}”.`);
}
