// A search by beams or particles, step by step: which hypotheses lived, which died, and which became the text.

/** @import {Chart} from "../charts/chart.js" */
/** @import {Hypothesis} from "../store/records.js" */
import { label } from "../charts/chart.js";
import { svg } from "../shared/dom.js";
import { shortened, visible } from "../shared/format.js";

export const ROW = 40;

/**
 * Each hypothesis's fate. One dies when the next step keeps no way to go on from it.
 * @param {Hypothesis[][]} search
 * @param {number[]} ids the tokens of the text that is shown
 */
export function fates(search, ids) {
  let chosen = 0;
  return search.map((hypotheses, step) => {
    const parent = chosen;
    chosen = hypotheses.findIndex((beam) => beam.parent === parent && beam.token.id === ids[step]);
    return hypotheses.map(({ ended }, place) => {
      const died = !ended && step + 1 < search.length && !search[step + 1].some((child) => child.parent === place);
      return { isChosen: place === chosen, fate: ended ? "ended" : died ? "died" : "lived" };
    });
  });
}

/**
 * @typedef {object} Style
 * @property {string} title
 * @property {string} legend
 * @property {number} rows the most hypotheses to draw at a step
 * @property {(score: number) => string} figure
 */

/** @type {Style} */
export const BEAMS = {
  title: "Beam search",
  legend: "Best first, with the sum of log-probabilities. Bold is this text; ✕ died, as others overtook it; ∎ ended.",
  rows: Infinity,
  figure: (score) => score.toFixed(2).replace("-", "−"),
};

/**
 * The places of a step's hypotheses that get a row: the first ones, and always that of the text.
 * @param {{isChosen: boolean}[]} step
 * @param {number} rows
 */
export function placesShown(step, rows) {
  const last = Math.max(
    rows - 1,
    step.findIndex(({ isChosen }) => isChosen),
  );
  return [...step.keys()].filter((place) => place < rows - 1 || place === last);
}

/**
 * @param {Hypothesis[][]} search
 * @param {number[]} ids
 * @param {{first: number, count: number, subtitle: string, style: Style}} view which steps to draw, and how
 * @returns {Chart}
 */
export function beamChart(search, ids, { first, count, subtitle, style }) {
  const all = fates(search, ids);
  const [steps, known] = [search.slice(first, first + count), all.slice(first, first + count)];
  const shown = (/** @type {number} */ step) => placesShown(all[first + step], style.rows);
  const nameOf = (/** @type {Hypothesis} */ { token }) => visible({ label: token.label, text: token.text });
  const spoken = steps.map((beams, step) => {
    const told = shown(step).map((place) => `${nameOf(beams[place])} ${known[step][place].fate}`);
    return `Step ${first + step + 1}: ${told.join(", ")}.`;
  });
  const rows = Math.max(...search.map((beams) => beams.length));
  const leastHeight = 20 + ROW * Math.min(rows, style.rows + 0.7);
  return {
    ...{ title: style.title, subtitle, spoken: spoken.join(" "), leastHeight },
    draw(palette, width) {
      const pitch = width / count;
      const [gap, middle] = [30, (/** @type {number} */ place) => 20 + ROW * place + 16];
      return steps.map((beams, step) => {
        const x = step * pitch + gap;
        const [places, parents] = [shown(step), first + step ? shown(step - 1) : [0]];
        const below = middle(style.rows) - 8;
        /** @type {(from: number, to: number, stroke: object) => Element} */
        const link = (from, to, stroke) =>
          svg("path", {
            d: `M${x - gap} ${from}C${x - gap / 2} ${from} ${x - gap / 2} ${to} ${x} ${to}`,
            fill: "none",
            ...stroke,
          });
        const boxes = places.map((place, row) => {
          const [beam, { isChosen, fate }] = [beams[place], known[step][place]];
          const [from, y] = [parents.includes(beam.parent) ? middle(parents.indexOf(beam.parent)) : below, middle(row)];
          const stroke = { stroke: isChosen ? palette.accent : palette.raw, "stroke-width": isChosen ? 2.5 : 1 };
          return svg(
            "g",
            { class: `beam ${fate}${isChosen ? " chosen" : ""}` },
            link(from, y, stroke),
            svg("rect", {
              x,
              y: y - 16,
              width: pitch - gap - 1,
              height: 32,
              rx: 5,
              fill: palette.paper,
              ...stroke,
              "stroke-dasharray": fate === "died" && "3 2",
            }),
            label(
              x + 5,
              y - 2,
              shortened(nameOf(beam), Math.floor((pitch - gap) / 7.5) - 1),
              fate === "died" ? palette.muted : palette.text,
              "start",
              {
                ...{ "font-weight": isChosen ? 700 : 400, "font-family": "ui-monospace, Menlo, Consolas, monospace" },
              },
            ),
            label(x + 5, y + 11, style.figure(beam.score), palette.muted, "start", { "font-size": 9.5 }),
            fate !== "lived" &&
              label(
                x + pitch - gap - 6,
                y + 11,
                fate === "died" ? "✕" : "∎",
                fate === "died" ? palette.danger : palette.text,
                "end",
              ),
          );
        });
        const more = [...beams.keys()].filter((place) => !places.includes(place));
        const deaths = more.filter((place) => known[step][place].fate === "died").length;
        return [
          label(x + 5, 11, `step ${first + step + 1}`, palette.muted),
          parents.map(
            (parent, row) =>
              more.some((place) => beams[place].parent === parent) &&
              link(middle(row), below, { stroke: palette.raw, opacity: 0.4 }),
          ),
          boxes,
          more.length > 0 &&
            label(x + 5, below + 4, `${more.length} more${deaths ? `, ${deaths} ✕` : ""}`, palette.muted),
        ];
      });
    },
  };
}
