// A table of figures as shaded cells. A cell that has room also prints its figure.

/** @import {Chart} from "./chart.js" */
import { svg } from "../shared/dom.js";
import { shortened } from "../shared/format.js";
import { label } from "./chart.js";

const [ROW, LEAST_COLUMN, WIDEST_COLUMN, LETTER, NAME_LENGTH] = [17, 12, 36, 6.7, 11];
const MONO = { "font-family": "ui-monospace, Menlo, Consolas, monospace" };

/**
 * @param {{title: string, subtitle: string, spoken: string, key: string, series: number}} names `series` is the colour
 * @param {{rows: string[], columns: string[], values: number[][]}} table in shares of 1. A row may end early
 * @returns {Chart & {leastHeight: number, leastWidth: number, mostWidth: number}}
 */
export function heatmap({ title, subtitle, spoken, key, series }, { rows, columns, values }) {
  const room = (/** @type {string[]} */ names) =>
    LETTER * Math.min(NAME_LENGTH + 1, Math.max(...names.map((name) => name.length)));
  const isUpright = columns.some((name) => name.length > 3);
  const [left, top, down] = [room(rows) + 10, isUpright ? room(columns) + 8 : 16, rows.length > 20 ? 13 : ROW];
  return {
    ...{ title, subtitle, spoken, leastHeight: top + down * rows.length + 20 },
    leastWidth: Math.max(left + LEAST_COLUMN * columns.length, 5.8 * key.length),
    mostWidth: left + WIDEST_COLUMN * columns.length,
    draw(palette, width) {
      const across = Math.min(WIDEST_COLUMN, (width - left) / columns.length);
      const headings = columns.map((name, column) => {
        const x = left + (column + 0.5) * across;
        if (!isUpright) return (across >= 16 || column % 2 === 0) && label(x, 11, name, palette.muted, "middle");
        const turned = { ...MONO, transform: `rotate(-90 ${x + 3} ${top - 4})` };
        return label(x + 3, top - 4, shortened(name, NAME_LENGTH), palette.muted, "start", turned);
      });
      const cells = values.map((line, row) => [
        label(left - 6, top + (row + 0.5) * down + 3, shortened(rows[row], NAME_LENGTH), palette.text, "end", MONO),
        line.map((value, column) => {
          const [x, y, figure] = [left + column * across, top + row * down, (100 * value).toFixed(0).replace("-", "−")];
          const shade = { fill: palette.series[value < 0 ? 1 : series] };
          const opacity = (0.04 + 0.5 * Math.min(1, Math.abs(value))).toFixed(2);
          const tip = label(0, 0, `${rows[row]}, ${columns[column]}: ${figure}%`, "").textContent;
          const box = { x, y, width: across - 1, height: down - 1, rx: 2, ...shade, "fill-opacity": opacity };
          const small = { "font-size": across < 22 ? 8 : 10, "pointer-events": "none" };
          return [
            svg("rect", box, svg("title", {}, tip)),
            Math.abs(value) >= 0.1 &&
              across >= 15 &&
              label(x + across / 2 - 0.5, y + down / 2 + 3, figure, palette.text, "middle", small),
          ];
        }),
      ]);
      return [headings, cells, label(0, top + down * rows.length + 15, key, palette.muted)];
    },
  };
}
