// Loss or the induction score against the training step, with a mark at the slider's step.

/** @import {Chart} from "../charts/chart.js" */
import { label } from "../charts/chart.js";
import { svg } from "../shared/dom.js";

/** @typedef {{name: string, points: number[][]}} Line its points are pairs of step and figure */

/**
 * Round numbers that enclose a range.
 * @param {number} low
 * @param {number} high
 */
function ticks(low, high) {
  const rough = (high - low) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * ([1, 2, 5].find((multiple) => multiple * unit >= rough) ?? 10);
  const first = Math.floor(low / gap);
  return Array.from({ length: Math.ceil(high / gap) - first + 1 }, (_, index) =>
    Number(((first + index) * gap).toPrecision(10)),
  );
}

/**
 * @param {{title: string, subtitle: string, levels?: number[]}} names without `levels`, the scale fits the figures
 * @param {Line[]} lines the first is the main one
 * @param {{step: number, last: number, logarithmic: boolean}} axis
 * @returns {Chart}
 */
export function stepCurve({ title, subtitle, levels: fixed }, lines, { step, last, logarithmic }) {
  const figures = lines.flatMap(({ points }) => points.map(([, figure]) => figure));
  const levels = fixed ?? (figures.length ? ticks(Math.min(...figures), Math.max(...figures) + 0.001) : [0, 1]);
  const marks = (logarithmic ? [0, 10, 1000, 100_000] : ticks(0, Math.max(4, last))).filter((mark) => mark <= last);
  const scaled = logarithmic ? Math.log1p : Number;
  const ends = lines[0].points.filter((_, index, all) => index === 0 || index === all.length - 1);
  return {
    title,
    subtitle,
    spoken: `${title}. ${lines[0].name}: ${ends.map(([at, figure]) => `${figure.toFixed(2)} at step ${at}`).join(", ")}`,
    draw(palette, width, height) {
      const [left, right, top, floor] = [38, width - 18, 28, height - 34];
      const [low, high] = [levels[0], levels[levels.length - 1]];
      const across = (/** @type {number} */ at) => left + (scaled(at) / scaled(Math.max(1, last))) * (right - left);
      const up = (/** @type {number} */ figure) => floor - ((figure - low) / (high - low)) * (floor - top);
      const grid = levels.map((level) => [
        svg("line", { x1: left, x2: right, y1: up(level), y2: up(level), stroke: palette.grid }),
        label(left - 5, up(level) + 4, String(level), palette.muted, "end"),
      ]);
      const curves = lines.map(({ name, points }, index) => {
        const colour = index ? palette.raw : palette.accent;
        const stroke = { stroke: colour, "stroke-width": 2, "stroke-dasharray": index ? "6 3" : "none", fill: "none" };
        const x = right - 78 * (index + 1);
        return [
          svg("polyline", { ...stroke, points: points.map(([at, figure]) => `${across(at)},${up(figure)}`).join(" ") }),
          points.map(([at, figure]) =>
            svg("circle", { cx: across(at), cy: up(figure), r: at === step ? 4.5 : 2, fill: colour }),
          ),
          svg("line", { x1: x, x2: x + 16, y1: 10, y2: 10, ...stroke }),
          label(x + 20, 14, name, palette.text),
        ];
      });
      return [
        grid,
        label(4, 14, title, palette.muted),
        marks.map((mark) => label(across(mark), floor + 15, mark.toLocaleString("en"), palette.muted, "middle")),
        label((left + right) / 2, floor + 30, "Training step", palette.muted, "middle"),
        svg("line", { x1: across(step), x2: across(step), y1: top - 4, y2: floor, stroke: palette.text }),
        curves.toReversed(),
      ];
    },
  };
}
