// One position's candidates as a table, and the chain's stages as a list.

/** @import {Token} from "../store/records.js" */
import { barChart } from "../charts/bars.js";
import { button, el } from "../shared/dom.js";
import { count, percent, visible } from "../shared/format.js";

const FEW = 8;

/** @typedef {{probabilities: number[], ranks: (number | null)[], demoted_by: string | null}} Path through the stages */
/** @typedef {{id: number, label: string, lp: number, q: number, cut: string | null, path: Path | null}} Candidate */
/** @typedef {{knob: string, tokens_left: number, mass_left: number, changed: boolean}} Stage */
/** @typedef {Candidate & {name: string, fate: string, steps: string[], isChosen: boolean}} Row */

/**
 * What each stage did to a candidate, up to the one that removed it.
 * @param {Path} path
 * @param {string[]} titles of the stages
 */
function stepsOf({ probabilities, ranks }, titles) {
  return ["Model", ...titles].flatMap((title, at) => {
    if (at && ranks[at - 1] === null) return [];
    if (ranks[at] === null) return [`${title}: removed`];
    const rank = at && ranks[at] === ranks[at - 1] ? "" : ` (rank ${ranks[at].toLocaleString("en")})`;
    return [`${title}: ${percent(probabilities[at])}${rank}`];
  });
}

/**
 * @param {{candidates: Candidate[], stages: Stage[], drawn: number | null}} inspection
 * @param {Token | undefined} token the one that stands there
 * @param {{all: boolean, titleOf: (stage: string) => string}} options
 * @returns {Row[]}
 */
export function rowsOf({ candidates, stages, drawn }, token, { all, titleOf }) {
  const titles = stages.map(({ knob }) => titleOf(knob));
  const listed = candidates.filter(
    ({ id, q }, rank) => all || rank < FEW || id === token?.id || id === drawn || q > 0.05,
  );
  return listed.map((line) => {
    const isChosen = line.id === token?.id;
    // A cut only finishes what an earlier stage began, if that one pushed the token down.
    const causes = [line.path?.demoted_by, line.cut].flatMap((stage) => (stage ? [titleOf(stage)] : []));
    const fates = [
      isChosen && (token.picked ? "✓\u00a0picked" : "✓\u00a0chosen"),
      !isChosen && line.id === drawn && "→ would be drawn",
      causes.length > 0 && `${line.cut ? "✕" : "↓"}\u00a0${causes.join(", then ")}`,
    ];
    const [name, fate] = [visible({ label: line.label, text: "" }), fates.filter(Boolean).join(" ")];
    return { ...line, isChosen, name, fate, steps: line.path ? stepsOf(line.path, titles) : [] };
  });
}

/**
 * @param {Row[]} rows
 * @param {((id: number) => void) | null} use
 * @param {boolean} allSteps whether every row lists its stages, and not only the likeliest that was pushed down
 */
export function candidateTable(rows, use, allSteps) {
  const scale = Math.max(...rows.flatMap(({ lp, q }) => [Math.exp(lp), q]));
  const bar = (/** @type {string} */ kind, /** @type {number} */ share) =>
    el(`span.bar.${kind}`, { style: `width:${(100 * share) / scale}%` });
  const row = (/** @type {Row} */ { id, name, lp, q, cut, fate, isChosen }) =>
    el(
      `tr.candidate${isChosen ? ".chosen" : ""}${cut ? ".removed" : ""}`,
      {},
      el("th", { scope: "row" }, el("code", { title: `${name} (id ${id})` }, name)),
      el("td.bars", {}, bar("raw", Math.exp(lp)), bar("final", q)),
      el("td.number", {}, percent(Math.exp(lp))),
      el("td.number.after", {}, cut ? "–" : percent(q)),
      el("td.fate", {}, fate),
      use &&
        el(
          "td",
          {},
          button("Use", () => use(id), { "aria-label": `Use ${name}`, title: "Write on from this token" }),
        ),
    );
  const unseen = (/** @type {string} */ text) => el("span.unseen", {}, text);
  const head = [
    "Token",
    unseen("Bars"),
    [el("span.key.raw"), "Model"],
    [el("span.key.final"), "Final"],
    "Fate",
    ...(use ? [unseen("Branch")] : []),
  ];
  const demoted = rows.find(({ path }) => path?.demoted_by);
  const steps = (/** @type {Row} */ line) =>
    (allSteps || line === demoted) &&
    el("tr.steps", {}, el("td", { colspan: head.length }, line.steps.join("\u00a0→ ")));
  return el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        head.map((cell) => el("th", { scope: "col" }, cell)),
      ),
    ),
    el(
      "tbody",
      {},
      rows.map((line) => [row(line), steps(line)]),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} subtitle
 * @param {Row[]} rows
 */
export function candidateChart(title, subtitle, rows) {
  const bars = rows.map(({ name, lp, q, cut, fate, isChosen }) => ({
    ...{ name, value: q, before: Math.exp(lp), figure: `${percent(Math.exp(lp))} → ${cut ? "0" : percent(q)}` },
    ...{ note: fate, bold: isChosen, isOut: Boolean(cut) },
  }));
  return barChart(title, subtitle, bars, ["model", "after knobs"]);
}

/**
 * @param {{stages: Stage[], vocabulary?: number}} inspection
 * @param {(stage: string) => string} titleOf
 */
export function funnel({ stages, vocabulary = Infinity }, titleOf) {
  const steps = [{ knob: "The model", tokens_left: vocabulary, mass_left: 1, changed: true }, ...stages];
  const items = steps.map(({ knob, tokens_left: left, mass_left: mass, changed }, index) => {
    const cuts = !index || left < steps[index - 1].tokens_left;
    const effect = cuts ? `${count(left, "token")} · ${percent(mass)}` : changed ? "reweighted" : "no change";
    return left < Infinity && el("li", {}, el("b", {}, titleOf(knob)), el("span", {}, effect));
  });
  return el(
    "ol.funnel",
    { "aria-label": "Tokens left after each stage, and the share of the model's probability that they hold" },
    items,
  );
}
