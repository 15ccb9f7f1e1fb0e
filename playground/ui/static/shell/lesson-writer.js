// "Add to a lesson": a form that turns what is on screen into a step of a Markdown file.

/** @import {Database} from "../store/database.js" */
/** @import {Part} from "./lesson-parts.js" */
import { button, el, enable, fill, Messages } from "../shared/dom.js";
import { download } from "../shared/files.js";
import { count } from "../shared/format.js";
import { ask } from "../shared/views.js";
import { onScreen, PARTS } from "./lesson-parts.js";
import { capture } from "./scenes.js";

const DRAFT = "lesson-draft";

/**
 * @template {HTMLElement} E
 * @param {string} label
 * @param {E} control
 */
const field = (label, control) => el("label.field", {}, el("span", {}, label), control);

/**
 * @param {Database} database keeps the unfinished file
 * @param {(file: File) => Promise<void>} follow
 * @param {(file: File) => Promise<unknown>} check
 */
export function lessonWriter(database, follow, check) {
  const element = el("section.lesson.authoring", { "aria-label": "Add to a lesson" });
  const messages = new Messages();
  const [title, heading, predict] = [0, 1, 2].map(() => el("input", { type: "text" }));
  const [notice, choices] = [3, 2].map((rows) => el("textarea", { rows }));
  const point = el("select", { "aria-label": "Point at" });
  /** @type {HTMLTextAreaElement} */
  const source = el("textarea", { rows: 10, "aria-label": "The lesson's Markdown", oninput: () => keep(source.value) });
  const titleField = field("The lesson's title", title);
  const named = () => source.value.match(/^# +(.+)/m)?.[1] ?? "";
  const fileName = () =>
    named()
      .toLowerCase()
      .match(/[\p{L}\p{N}]+/gu)
      ?.join("-")
      .slice(0, 60) ?? "lesson";
  const file = () => new File([source.value], `${fileName()}.md`);

  /** @param {string} text */
  function keep(text) {
    database.set(DRAFT, text);
    draw(text);
  }

  /** @param {string} text */
  function draw(text) {
    if (source.value !== text) source.value = text;
    titleField.hidden = Boolean(text.trim());
    for (const tool of tools) enable(tool, Boolean(text.trim()));
  }

  /** The parts that are on screen now. */
  function offerParts() {
    const chosen = point.value;
    const shown = Object.entries(PARTS).filter(([part]) => onScreen(/** @type {Part} */ (part)).length);
    const options = [["", "Nothing"], ...shown.map(([part, [words]]) => [part, words])];
    if (options.map(([value]) => value).join() === [...point.options].map(({ value }) => value).join()) return;
    fill(
      point,
      options.map(([value, words]) => el("option", { value, selected: value === chosen }, words)),
    );
  }

  const add = messages.guard(async () => {
    const lines = choices.value.split("\n").map((line) => line.trim());
    const bare = (/** @type {string} */ line) => line.replace(/^\*\s*/, "");
    const words = { title: title.value, heading: heading.value, notice: notice.value, predict: predict.value };
    const asked = {
      choices: lines.filter(Boolean).map(bare),
      answer: bare(lines.find((line) => line[0] === "*") ?? ""),
    };
    const before = source.value;
    const answer = await ask("add-step", {
      ...(await capture()),
      ...words,
      ...asked,
      source: before,
      point: point.value || null,
    });
    keep(answer.source);
    for (const box of [heading, notice, predict, choices]) box.value = "";
    messages.offerUndo(`“${named()}” has ${count(answer.steps, "step")}.`, () => keep(before));
  });
  const save = async () => {
    download(file().name, source.value, "text/markdown");
    await check(file());
    messages.show([`Offer it with: playground serve --lesson ${file().name}`], "good");
  };
  const begin = () => {
    const before = source.value;
    keep("");
    messages.offerUndo("The lesson is empty again.", () => keep(before));
  };
  const tools = [
    button(
      "Try it",
      messages.guard(() => follow(file())),
    ),
    button("Save", messages.guard(save), { "aria-label": "Save the lesson" }),
    button("New", begin, { "aria-label": "New lesson" }),
  ];
  const close = () => fill(element);
  for (const name of ["pointerenter", "focusin"]) element.addEventListener(name, offerParts);

  function open() {
    fill(
      element,
      el("header", {}, el("h2", {}, "Add to a lesson"), button("Close", close, { "aria-label": "Close the form" })),
      el(
        ".lesson-body",
        {},
        el("p.hint", {}, "A step holds the text as it was written, with its knobs, selected token and view."),
        [titleField, field("This step's heading", heading), field("What to notice", notice), field("Point at", point)],
        el("details", {}, el("summary", {}, "Ask for a prediction first"), [
          field("The question", predict),
          field("Choices, one a line, with * before the right one", choices),
        ]),
        el("details", {}, el("summary", {}, "Edit the file"), el(".field", {}, source)),
      ),
      messages.element,
      el("footer", {}, tools, button("Add this step", add, { class: "action primary" })),
    );
    draw(String(database.settings.get(DRAFT) ?? ""));
    offerParts();
    (titleField.hidden ? heading : title).focus();
  }
  return { element, open, close };
}
