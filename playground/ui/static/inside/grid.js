// Every head and MLP as a cell, by layer. It is one stop for the keyboard, and the arrows move inside it.

/** @import {Chart} from "../charts/chart.js" */
import { label } from "../charts/chart.js";
import { el, fill, svg } from "../shared/dom.js";
import { titled } from "./findings.js";

const KEY_HEIGHT = 36;
const MARKED = 0.3; // of the largest; from here on a cell also shows its sign
/** @type {Record<string, [number, number]>} */
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * @typedef {object} Figures
 * @property {number} layers
 * @property {number} heads
 * @property {boolean} hasMlps
 * @property {Record<string, number>} values by part; one that is missing is still to come, or not known
 * @property {(value: number) => string} format
 */

const upTo = (/** @type {number} */ count) => [...Array(count).keys()];

/**
 * The figures that get the full colour. The MLPs' are often much the largest, so they have a scale of their own.
 * @param {Figures} figures
 */
function scalesOf({ values }) {
  const most = (/** @type {string} */ kind) =>
    Math.max(1e-6, ...Object.entries(values).map(([name, part]) => (name.startsWith(kind) ? Math.abs(part) : 0)));
  return [most("head"), Math.max(most("head"), most("mlp"))];
}

/**
 * Rows of cells, the MLPs last.
 * @param {Figures} figures
 */
function rowsOf(figures) {
  const { layers, heads, values, hasMlps } = figures;
  const [ofHeads, ofMlps] = scalesOf(figures);
  return upTo(heads + Number(hasMlps)).map((row) => ({
    title: row < heads ? String(row) : "MLP",
    cells: upTo(layers).map((layer) => {
      const name = row < heads ? `head ${layer}.${row}` : `mlp ${layer}`;
      const part = values[name] ?? 0;
      const level = Math.abs(part) / (row < heads ? ofHeads : ofMlps);
      return { name, part, level, sign: level < MARKED ? "" : part > 0 ? "+" : "−" };
    }),
  }));
}

export class Grid {
  element = el("table.grid");
  /** @type {HTMLElement[][]} */
  #cells = [];

  /**
   * @param {string} title
   * @param {{point: (name: string | null) => void, choose: (name: string, isTap: boolean) => void, toggle: (name: string) => void}} host
   */
  constructor(title, host) {
    this.element.ariaLabel = title;
    const nameAt = (/** @type {Event} */ { target }) => (target instanceof HTMLElement && target.dataset.key) || null;
    let isTouch = false;
    this.element.addEventListener("pointerover", (event) => event.pointerType === "mouse" && host.point(nameAt(event)));
    this.element.addEventListener("pointerleave", () => host.point(null));
    this.element.addEventListener("pointerdown", (event) => {
      isTouch = event.pointerType === "touch";
    });
    this.element.addEventListener("focusin", (event) => host.choose(nameAt(event) ?? "", false));
    this.element.addEventListener("click", (event) => {
      const name = nameAt(event);
      // A finger cannot hover, so its tap only points.
      if (name) isTouch && event.detail ? host.choose(name, true) : host.toggle(name);
    });
    this.element.addEventListener("keydown", (event) => {
      const [move, from] = [MOVES[event.key], /** @type {HTMLElement} */ (event.target)];
      if (!move) return;
      event.preventDefault();
      const row = this.#cells.findIndex((cells) => cells.includes(from));
      this.#cells[row + move[0]]?.[this.#cells[row].indexOf(from) + move[1]]?.focus();
    });
  }

  /**
   * The cells stay the same elements, so that a click or the focus is not lost while figures come in.
   * @param {Figures} figures
   * @param {string[]} off
   */
  draw(figures, off) {
    const rows = rowsOf(figures);
    if (this.#cells.length !== rows.length || this.#cells[0]?.length !== figures.layers)
      this.#build(rows, figures.layers);
    for (const [row, { cells }] of rows.entries())
      for (const [layer, { name, part, level, sign }] of cells.entries()) {
        const [cell, isOff, isKnown] = [this.#cells[row][layer], off.includes(name), name in figures.values];
        cell.dataset.key = name;
        cell.className = isOff ? "off" : !isKnown ? "unknown" : part > 0 ? "for" : "against";
        cell.ariaLabel = titled(name) + (isOff ? ", switched off" : isKnown ? `, ${figures.format(part)}` : "");
        cell.style.setProperty("--level", level.toFixed(3));
        cell.textContent = isOff ? "✕" : sign;
      }
  }

  /**
   * @param {ReturnType<typeof rowsOf>} rows
   * @param {number} layers
   */
  #build(rows, layers) {
    this.#cells = rows.map(({ cells }) => cells.map(() => el("button", { type: "button" })));
    const heading = (/** @type {number} */ layer) =>
      el("th", { scope: "col" }, el(layers > 16 && layer % 2 ? "span.unseen" : "span", {}, String(layer)));
    fill(
      this.element,
      el("thead", {}, el("tr", {}, el("th", { scope: "col" }, "Layer"), upTo(layers).map(heading))),
      el(
        "tbody",
        {},
        rows.map(({ title }, row) =>
          el(
            "tr",
            {},
            el("th", { scope: "row" }, row ? title : "Head 0"),
            this.#cells[row].map((cell) => el("td", {}, cell)),
          ),
        ),
      ),
    );
  }

  /**
   * @param {string | null} chosen
   * @param {string} usual the cell at which the keyboard enters if none is chosen
   */
  mark(chosen, usual) {
    const entry = this.#cell(chosen ?? usual) ?? this.#cells[0]?.[0];
    for (const cell of this.#cells.flat()) {
      cell.tabIndex = cell === entry ? 0 : -1;
      cell.classList.toggle("chosen", cell.dataset.key === chosen);
    }
  }

  /** @param {string} name */
  #cell(name) {
    return this.#cells.flat().find((cell) => cell.dataset.key === name);
  }
}

/**
 * The grid for a slide.
 * @param {Figures} figures
 * @param {{title: string, subtitle: string, keys: string[], unit: string}} names `keys` say what each sign means
 * @param {string[]} off the parts that were switched off
 * @returns {Chart}
 */
export function gridChart(figures, { title, subtitle, keys, unit }, off) {
  const rows = rowsOf(figures);
  const [ofHeads, ofMlps] = scalesOf(figures).map((most) => figures.format(most).replace("+", ""));
  return {
    ...{ title, subtitle, spoken: title, leastHeight: 14 * (rows.length + 1) + KEY_HEIGHT },
    draw(palette, width, height) {
      const [left, across, down] = [44, (width - 44) / figures.layers, (height - KEY_HEIGHT) / (rows.length + 1)];
      const text = (
        /** @type {number} */ column,
        /** @type {number} */ row,
        /** @type {string} */ words,
        ink = palette.text,
      ) =>
        column < 0
          ? label(left - 6, (row + 1.5) * down + 4, words, palette.muted, "end")
          : label(left + (column + 0.5) * across, (row + 1.5) * down + 4, words, ink, "middle");
      const tones = [palette.series[0], palette.series[1], palette.text];
      const key = [...keys, ...(off.length ? ["✕ switched off"] : [])].map((words, place) => [
        svg("rect", {
          ...{ x: left + 170 * place, y: height - 29, width: 16, height: 11, rx: 2 },
          ...{ fill: tones[place], "fill-opacity": place < 2 ? 0.63 : 1 },
        }),
        label(left + 170 * place + 21, height - 20, words, palette.text),
      ]);
      const scale = `${unit}. The full colour is ${ofHeads} for a head and ${ofMlps} for an MLP.`;
      return [
        [key, label(left, height - 4, scale, palette.muted)],
        [text(-1, -1, "Layer"), upTo(figures.layers).map((layer) => text(layer, -1, String(layer)))],
        rows.map(({ title, cells }, row) => [
          text(-1, row, row ? title : "Head 0"),
          cells.map(({ name, part, level, sign }, layer) => [
            svg("rect", {
              ...{ x: left + layer * across, y: (row + 1) * down, width: across - 1, height: down - 1, rx: 2 },
              ...{ fill: palette.series[part > 0 ? 0 : 1], "fill-opacity": (0.03 + 0.6 * level).toFixed(3) },
              ...(off.includes(name) && { fill: palette.text, "fill-opacity": 1 }),
            }),
            off.includes(name)
              ? text(layer, row, "✕", palette.paper)
              : sign && text(layer, row, across > 34 ? figures.format(part) : sign),
          ]),
        ]),
      ];
    },
  };
}
