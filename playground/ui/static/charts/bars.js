// Labelled horizontal bars, for saving what the page shows as a table.

/** @import {Chart} from "./chart.js" */
import { svg } from "../shared/dom.js";
import { shortened } from "../shared/format.js";
import { label, wrapped } from "./chart.js";

/** @typedef {{name: string, value: number, before?: number, figure: string, note?: string, bold?: boolean, isOut?: boolean}} Bar */

/**
 * @param {string} title
 * @param {string} subtitle
 * @param {Bar[]} bars
 * @param {string[]} key the names of the thin bar and of the thick one
 * @returns {Chart}
 */
export function barChart(title, subtitle, bars, key = []) {
  const most = Math.max(1e-12, ...bars.flatMap(({ value, before = 0 }) => [value, before]));
  const names = bars.map(({ name }) => shortened(name, 26));
  const notes = bars.map(({ note = "" }) => wrapped(note, 160));
  const lines = Math.max(1, ...notes.map((note) => note.length));
  return {
    ...{ title, subtitle, spoken: title, leastHeight: 20 + Math.max(20, 12 * lines) * bars.length },
    draw(palette, width, height) {
      const left = Math.max(80, 10 + 7.3 * Math.max(...names.map((name) => name.length)));
      const [room, pitch] = [width - left - 275, Math.min(Math.max(32, 12 * lines), (height - 20) / bars.length)];
      const keys = key.map((name, index) => [
        svg("rect", {
          x: left + 70 * index,
          y: index ? 0 : 3,
          width: 12,
          height: index ? 9 : 4,
          fill: index ? palette.accent : palette.raw,
        }),
        label(left + 16 + 70 * index, 9, name, palette.muted),
      ]);
      const rows = bars.map(({ value, before, figure, bold, isOut }, index) => {
        const y = 22 + index * pitch;
        const weight = { "font-weight": bold ? 700 : 400, "font-size": 12 };
        return [
          label(left - 8, y + 12, names[index], palette.text, "end", {
            ...weight,
            "font-family": "ui-monospace, Menlo, Consolas, monospace",
          }),
          before !== undefined &&
            svg("rect", { x: left, y, width: (room * before) / most, height: 4, rx: 1, fill: palette.raw }),
          svg("rect", {
            x: left,
            y: y + (before === undefined ? 3 : 6),
            width: (room * value) / most,
            height: 10,
            rx: 2,
            fill: palette.accent,
          }),
          label(left + room + 108, y + 12, figure, palette.text, "end", weight),
          notes[index].map((line, row, all) =>
            label(left + room + 118, y + 18 + 12 * row - 6 * all.length, line, isOut ? palette.danger : palette.text),
          ),
        ];
      });
      return [keys, rows];
    },
  };
}
