// Python's patching effects, in the grid of "What if it had said…".

import { figure } from "../../causes/figure.js";
import { share } from "../../causes/reading.js";
import { findingOf } from "../../causes/what-if.js";
import { saveButtons } from "../../charts/chart.js";
import { heatmap } from "../../charts/heatmap.js";
import { largest, listed, nameOf, partLinks, titled } from "../../inside/findings.js";
import { Grid, gridChart } from "../../inside/grid.js";
import { el, fill } from "../../shared/dom.js";
import { count } from "../../shared/format.js";

/**
 * `Effects.to_dict`, with `by_position` by word and then by layer.
 * @typedef {object} Effects
 * @property {number} clean
 * @property {number} contrast
 * @property {Record<string, number>} effects
 * @property {Record<string, number[]> | null} intervals
 * @property {string[][]} tokens
 * @property {string[]} words
 * @property {string[]} notices
 * @property {number[][] | null} byPosition
 */

/** @param {{model: string, record: Effects}} section */
export default function effectsView({ model, record }) {
  const { effects, intervals, tokens, words, byPosition } = record;
  const layers = Object.keys(effects).filter((name) => name.startsWith("mlp")).length;
  const heads = Object.keys(effects).length / layers - 1;
  const figures = { layers, heads, values: effects, hasMlps: true, format: share };
  const pointer = el("p.pointer");
  let chosen = largest(effects, "head", 1, 1)[0]?.[0] ?? "mlp 0";
  const point = (/** @type {string | null} */ pointed) => {
    const name = pointed ?? chosen;
    const interval = intervals ? ` (95% interval ${intervals[name].map(share).join(" to ")})` : "";
    fill(pointer, el("b", {}, titled(name)), ` restores ${share(effects[name])} of the gap${interval}.`);
  };
  const choose = (/** @type {string} */ name) => {
    chosen = name;
    grid.mark(name, name);
    point(null);
  };
  /** @type {Grid} */
  const grid = new Grid("Share of the gap, by part", { point, choose, toggle: choose });
  grid.draw(figures, []);
  choose(chosen);
  const links = (/** @type {[string, number][]} */ parts) =>
    listed(parts.map(([name, part]) => [partLinks([name], choose), `\u00a0(${share(part)})`]));
  const [[token, rival]] = tokens;
  const found = /** @type {any} */ ({ figures: effects, token, rival, leads: [record.clean, record.contrast] });
  const pairs = tokens.length > 1 ? `the mean of ${count(tokens.length, "pair")}, such as ` : "";
  const subtitle = `${model} · ${pairs}“${words.join("")}”`;
  const title = "What carries the difference";
  const names = { title, subtitle, keys: ["+ restores it", "− widens it"], unit: "Share of the gap restored" };
  const saving = saveButtons("Patching", () => gridChart(figures, names, []));
  const footer = el("footer", {}, el("span.hint", {}, subtitle), saving);
  const key = "% of the gap at each layer's input";
  const map =
    byPosition &&
    heatmap(
      { title: "Where the difference is", subtitle, spoken: "Where the difference is", series: 0, key },
      { rows: words.map(nameOf), columns: byPosition[0].map((_, layer) => String(layer)), values: byPosition },
    );
  const results = el(
    ".results",
    {},
    el("p.finding", {}, findingOf(found, links)),
    el(".parts", {}, el(".scroller", {}, grid.element), pointer, footer),
    map && figure("Words and layers", map, Math.min(500, innerWidth - 40)),
  );
  const notices = record.notices.map((notice) => el("p.notice", {}, notice));
  return [el(".messages", {}, notices), el(".inside", {}, el(".what-if", {}, results))];
}
