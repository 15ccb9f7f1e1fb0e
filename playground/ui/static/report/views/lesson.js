// A lesson's card, beside the stored scene of its step.

/** @import {Lesson} from "../../shell/lesson-reader.js" */
/** @import {Section} from "../format.js" */
/** @import {Surroundings} from "../open.js" */
import { el, fill } from "../../shared/dom.js";
import { LessonReader } from "../../shell/lesson-reader.js";
import { shadeBy } from "../../text/shading.js";
import { shadingOf } from "../open.js";

const STORED = "This run was stored. To move a knob, or to change the text or the model, run LM Playground yourself.";
const frame = () => new Promise(requestAnimationFrame);

/**
 * @param {{lesson: Lesson, scenes: Section[][]}} section
 * @param {Surroundings} surroundings
 */
export default function lessonView({ lesson, scenes }, { draw, links }) {
  const stage = el(".stage", {}, el("p.hint", {}, "The lesson's runs appear here."));
  const onward = links.at(-1);
  /** @type {LessonReader} */
  const reader = new LessonReader({
    async show(/** @type {any} */ scene, index, say) {
      shadeBy(scene.shade ?? shadingOf(scenes[index][0]));
      fill(stage, scenes[index].map(draw), el("p.hint", {}, STORED));
      if (scene.lacking) say(scene.lacking);
      // A view that waits for another is drawn a frame later.
      for (let left = 5; left || stage.querySelector('[aria-busy="true"]'); left = Math.max(0, left - 1)) await frame();
    },
    moved: (index) => index !== null && history.replaceState(null, "", `#step=${index + 1}`),
    ending: () => (onward ? el("a", { href: onward[1] }, onward[0]) : el("span.hint", {}, "The end")),
  });
  // A link to another lesson leads to its page, where there is one.
  reader.element.addEventListener("click", (event) => {
    const name = /** @type {Element} */ (event.target).closest("a")?.hash.match(/^#lesson=([\w%-]+)/)?.[1];
    if (!name) return;
    event.preventDefault();
    if (links.length) location.href = `lesson-${name}.html`;
  });
  requestAnimationFrame(() => reader.open(lesson, Number(location.hash.match(/^#step=(\d+)/)?.[1] ?? 1) - 1));
  return el(".classroom", {}, reader.element, stage);
}
