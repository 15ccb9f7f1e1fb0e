// A chart at its own size, which scrolls sideways where it cannot shrink, with the buttons that save it.

/** @import {Chart} from "../charts/chart.js" */
import { picture, saveButtons } from "../charts/chart.js";
import { el } from "../shared/dom.js";

/**
 * @param {string} name
 * @param {Chart & {leastHeight: number, leastWidth: number, mostWidth: number}} chart
 * @param {number} room in pixels
 */
export function figure(name, chart, room) {
  const width = Math.max(chart.leastWidth, Math.min(room, chart.mostWidth));
  const image = picture(chart, width, chart.leastHeight);
  image.setAttribute("style", `min-width:${chart.leastWidth}px;max-width:${width}px`);
  const saving = saveButtons(name, () => chart);
  return el(
    ".figure",
    { style: `max-width:${width}px` },
    el(".scroller", { tabindex: chart.leastWidth > room && 0, role: "group", "aria-label": name }, image),
    el("footer", {}, saving),
  );
}
