// A comparison over many prompts. The server measures its texts, as it does in Python.

/** @import {Plan, Study} from "../store/records.js" */
/** @import {Prompts} from "./prompts.js" */
import { asPng } from "../charts/chart.js";
import { button, el } from "../shared/dom.js";
import { download } from "../shared/files.js";
import { count } from "../shared/format.js";
import { Refusal } from "../shared/server.js";

const HELP =
  "Perplexity is the model's surprise at the texts, and Self-BLEU how alike they are. Repetition is the share that end in a loop. In brackets are 95% intervals.";

/**
 * @param {Plan} plan
 * @param {Prompts} prompts
 */
export function studyOrder({ variants, seeds }, prompts) {
  const [{ model }] = variants;
  if (variants.some((variant) => variant.model !== model))
    throw new Refusal("With many prompts, all columns need the same model, as the measures count its tokens.");
  if (!prompts.prompts.length) throw new Refusal("Type a prompt on each line, or choose a file.");
  const settings = Object.fromEntries(variants.map(({ label, knobs }) => [label.replace(`${model}, `, ""), knobs]));
  return { model, seeds, settings, ...prompts };
}

/** @param {Study} study */
export function studyView({ design, texts, report }) {
  const row = (/** @type {string[]} */ [name, ...cells]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      cells.map((cell) => el("td", {}, cell)),
    );
  const table = (/** @type {string} */ name, /** @type {string[][]} */ [head, ...rows]) =>
    el(
      ".card.scrolls",
      { tabindex: 0, role: "group", "aria-label": name },
      el(
        "table",
        {},
        el(
          "thead",
          {},
          el(
            "tr",
            {},
            head.map((title) => el("th", { scope: "col" }, title)),
          ),
        ),
        el("tbody", {}, rows.map(row)),
      ),
    );
  const listed = texts
    .toSorted((one, other) => one.prompt_index - other.prompt_index || one.setting.localeCompare(other.setting))
    .map(({ setting, prompt_index: index, text }) => [setting, design.prompts[index], text]);
  const source = report?.files["figure.svg"] ?? "";
  const save = (/** @type {string} */ form, /** @type {() => unknown} */ action) =>
    button(form, action, { class: "link", "aria-label": `Save the figure as ${form}` });
  return el(
    ".study",
    {},
    report && [
      table("The measures", report.rows),
      el(
        "footer",
        {},
        el("span.hint", {}, HELP),
        button("Export the table", () => download("table.csv", report.files["table.csv"], "text/csv")),
      ),
      el(
        ".scrolls",
        { tabindex: 0, role: "group", "aria-label": "The figure" },
        el("img", { src: `data:image/svg+xml,${encodeURIComponent(source)}`, alt: "Perplexity against diversity" }),
      ),
      el(
        "span.save",
        {},
        save("SVG", () => download("figure.svg", source, "image/svg+xml")),
        save("PNG", async () => download("figure.png", await asPng(source, 3), "image/png")),
      ),
    ],
    el(
      "details.card",
      { open: !report },
      el("summary", {}, count(texts.length, "text")),
      table("The texts", [["Setting", "Prompt", "Text"], ...listed]),
    ),
  );
}
