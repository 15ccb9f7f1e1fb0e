// A small plot of lines or bars. Series differ in dash as well as in colour.

/** @import {Chart} from "./chart.js" */
import { svg } from "../shared/dom.js";
import { CHARACTER, label, SLIDE_WIDTH, wrapped } from "./chart.js";

const DASHES = ["none", "6 3", "2 3", "9 3 2 3", "1 5", "12 4"];
const [LINE, PLOT_HEIGHT] = [14, 150];

/** @typedef {{x: number, y: number | null, tick: string, series: string, label: string}} Point */

/** @param {number} value */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 4, 6, 8].find((multiple) => multiple * unit >= value) ?? 10) * unit;
}

/**
 * Lay out a key's entries in rows. Each takes the room that its whole name needs.
 * @param {string[]} names
 * @param {number} width
 */
export function keyLayout(names, width) {
  const texts = names.map((name) => wrapped(name, width - 36));
  const pitch = 40 + CHARACTER * Math.max(0, ...texts.flat().map((line) => line.length));
  const perRow = texts.some((lines) => lines.length > 1) ? 1 : Math.max(1, Math.floor(width / pitch));
  let rows = 0;
  const entries = texts.map((lines, index) => {
    if (index % perRow === 0) rows += lines.length;
    return { lines, x: 8 + pitch * (index % perRow), y: LINE * (rows - lines.length) };
  });
  return { entries, height: LINE * rows };
}

/**
 * @param {{title: string, subtitle: string, axis: string, joined: boolean}} names unless `joined`, it has bars
 * @param {Point[]} points
 * @returns {Chart & {heightAt: (width: number) => number}}
 */
export function plot({ title, subtitle, axis, joined }, points) {
  const known = points
    .flatMap((point) => (point.y === null ? [] : [{ ...point, y: point.y }]))
    .sort((one, other) => one.x - other.x);
  const series = [...new Set(points.map((point) => point.series))];
  const [low, high] = [Math.min(...points.map(({ x }) => x)), Math.max(...points.map(({ x }) => x))];
  const margin = joined && high > low ? (high - low) / 20 : 0.5;
  const top = roundedUp(Math.max(0.1, ...known.map(({ y }) => y)));
  // On the page, the cells below name the columns; a slide has to say what they are.
  const keyAt = (/** @type {number} */ width) =>
    keyLayout(joined ? series.filter(Boolean) : width > 400 ? points.map((point) => point.label) : [], width);
  const heightAt = (/** @type {number} */ width) => PLOT_HEIGHT + keyAt(width).height;
  return {
    ...{ heightAt, leastHeight: heightAt(SLIDE_WIDTH) },
    ...{
      title,
      subtitle,
      spoken: `${title}. ${known.map((point) => `${point.label}: ${point.y.toFixed(2)}`).join("; ")}`,
    },
    draw(palette, width, height) {
      const { entries, height: keyHeight } = keyAt(width);
      const [left, right, floor] = [36, width - 12, height - 36 - keyHeight];
      const across = (/** @type {number} */ x) =>
        left + ((x - low + margin) / (high - low + 2 * margin)) * (right - left);
      const up = (/** @type {number} */ y) => floor - (y / top) * (floor - 16);
      const stroke = (/** @type {number} */ index) => ({
        stroke: palette.series[index % 6],
        "stroke-dasharray": DASHES[index % 6],
        "stroke-width": 2,
        fill: "none",
      });
      const grid = [0, top / 2, top].map((y) => [
        svg("line", { x1: left, x2: right, y1: up(y), y2: up(y), stroke: palette.grid }),
        label(left - 5, up(y) + 4, String(Number(y.toPrecision(3))), palette.muted, "end"),
      ]);
      let last = -Infinity;
      const ticks = points
        .toSorted((one, other) => one.x - other.x)
        .map(({ x, tick }) => {
          const half = (CHARACTER * tick.length) / 2 + 2;
          if (across(x) - half < last) return null;
          last = across(x) + half;
          return label(across(x), floor + 15, tick, palette.muted, "middle");
        });
      const marks = series.map((name, index) => {
        const [line, fill] = [known.filter((point) => point.series === name), palette.series[index % 6]];
        const tip = (/** @type {{label: string, y: number}} */ point) =>
          svg("title", {}, label(0, 0, `${point.label}: ${point.y.toFixed(3)}`, "").textContent);
        if (joined) {
          const dots = line.map((point) =>
            svg("circle", { cx: across(point.x), cy: up(point.y), r: 3.5, fill }, tip(point)),
          );
          return [
            svg("polyline", { ...stroke(index), points: line.map(({ x, y }) => `${across(x)},${up(y)}`).join(" ") }),
            dots,
          ];
        }
        return line.map((point) => [
          svg(
            "rect",
            {
              x: across(point.x) - width / 18,
              y: up(point.y),
              width: width / 9,
              height: floor - up(point.y),
              rx: 2,
              fill,
            },
            tip(point),
          ),
          label(across(point.x), up(point.y) - 4, point.y.toFixed(2), palette.text, "middle"),
        ]);
      });
      const key = entries.map(({ lines, x, y: offset }, index) => {
        const y = floor + 42 + offset;
        return [
          joined && svg("line", { x1: x, x2: x + 22, y1: y, y2: y, ...stroke(index) }),
          lines.map((line, row) => label(x + 26, y + 4 + LINE * row, line, palette.text)),
        ];
      });
      return [grid, ticks, marks, label((left + right) / 2, floor + 30, axis, palette.muted, "middle"), key];
    },
  };
}
