// A chart draws itself with any palette and size, so that the page and a saved slide show the same thing.

/** @import {Child} from "../shared/dom.js" */
import { button, el, svg } from "../shared/dom.js";
import { download } from "../shared/files.js";

/** @typedef {{text: string, muted: string, grid: string, accent: string, raw: string, danger: string, paper: string, series: string[]}} Palette */

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} subtitle what it was made from
 * @property {string} spoken for a screen reader
 * @property {number} [leastHeight]
 * @property {(palette: Palette, width: number, height: number) => Child} draw
 */

const SERIES = ["#4f46e5", "#c2570c", "#0d8068", "#c02674", "#0b76ad", "#6d7018"];
/** @type {Palette} */
const SLIDE = {
  text: "#0f172a",
  muted: "#475569",
  grid: "#e2e8f0",
  accent: SERIES[0],
  raw: "#7c8aa0",
  danger: "#b91c1c",
  paper: "#fff",
  series: SERIES,
};
/** @type {Palette} */
const PAGE = {
  ...{
    text: "var(--body-text-color)",
    muted: "var(--muted)",
    grid: "var(--line)",
    accent: "var(--accent)",
    raw: "#8b98ad",
  },
  ...{ danger: "var(--danger)", paper: "var(--paper)", series: SERIES.map((_, index) => `var(--series-${index})`) },
};
const FONT = { "font-family": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif", "font-size": 11 };
const [WIDTH, HEIGHT, MARGIN, HEAD] = [640, 360, 24, 66];
export const SLIDE_WIDTH = WIDTH - 2 * MARGIN;
/** A generous mean width of a character, in pixels, as a saved picture cannot be measured in its reader's font. */
export const CHARACTER = 6.2;

/**
 * A text as lines, broken at spaces. Names are never cut, as they may differ only at their ends.
 * @param {string} text
 * @param {number} width in pixels
 */
export function wrapped(text, width) {
  const most = Math.max(8, Math.floor(width / CHARACTER));
  return text.match(new RegExp(`\\S(?:.{0,${most - 2}}\\S)?(?=\\s|$)|\\S{${most}}`, "gsu")) ?? [];
}

/**
 * @param {number} x
 * @param {number} y
 * @param {string} text
 * @param {string} fill
 * @param {import("../shared/dom.js").Attributes} more
 */
export function label(x, y, text, fill, anchor = "start", more = {}) {
  // XML has no way to write these characters.
  return svg("text", { x, y, fill, "text-anchor": anchor, ...more }, text.replace(/[\p{Cc}\p{Cs}\ufffe\uffff]/gu, "�"));
}

/**
 * @param {Chart} chart
 * @param {number} width
 * @param {number} height
 */
export function picture(chart, width, height) {
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": chart.spoken, ...FONT },
    chart.draw(PAGE, width, height),
  );
}

/**
 * In 16:9, unless it needs more height, with its title and on white.
 * @param {Chart} chart
 */
function slide(chart) {
  const subtitle = wrapped(chart.subtitle, 1.1 * SLIDE_WIDTH);
  const head = HEAD + 13 * Math.max(0, subtitle.length - 1);
  const height = Math.max(HEIGHT, (chart.leastHeight ?? 150) + head + MARGIN);
  const image = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${height}`, width: 3 * WIDTH, height: 3 * height, ...FONT },
    svg("rect", { width: WIDTH, height, fill: SLIDE.paper }),
    label(MARGIN, 32, chart.title, SLIDE.text, "start", { "font-size": 18, "font-weight": 700 }),
    subtitle.map((line, row) => label(MARGIN, 50 + 13 * row, line, SLIDE.muted, "start", { "font-size": 10 })),
    svg("g", { transform: `translate(${MARGIN} ${head})` }, chart.draw(SLIDE, SLIDE_WIDTH, height - head - MARGIN / 2)),
  );
  return new XMLSerializer().serializeToString(image);
}

/** @param {string} source */
export async function asPng(source, scale = 1) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(source)}`;
  await image.decode();
  const canvas = new OffscreenCanvas(scale * image.width, scale * image.height);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

/**
 * @param {string} name
 * @param {() => Chart} chart
 */
export function saveButtons(name, chart) {
  const file = name.toLowerCase().replaceAll(" ", "-");
  const save = (/** @type {string} */ form, /** @type {() => unknown} */ action) =>
    button(form, action, { class: "link", "aria-label": `Save ${name} as ${form}` });
  return el(
    "span.save",
    {},
    save("SVG", () => download(`${file}.svg`, slide(chart()), "image/svg+xml")),
    save("PNG", async () => download(`${file}.png`, await asPng(slide(chart())), "image/png")),
  );
}
