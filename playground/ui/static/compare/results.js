// A comparison's record as cells, plots and files.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Cell, Comparison} from "../store/records.js" */
import { picture, saveButtons } from "../charts/chart.js";
import { plot } from "../charts/plot.js";
import { button, el, fill } from "../shared/dom.js";
import { toCsv } from "../shared/files.js";
import { count, shortened } from "../shared/format.js";
import { isSaved } from "../shared/server.js";
import { TokenText } from "../text/token-text.js";
import { textOf, withoutEnd } from "../text/tree.js";
import { MEASURES, partingPlace } from "./measures.js";

export const piecesOf = (/** @type {Cell} */ { tokens, end }) =>
  withoutEnd(
    tokens.map((token) => ({ text: token.text, token })),
    end?.hidden ?? 0,
  );
const measured = (/** @type {Cell} */ cell) => ({
  tokens: cell.tokens,
  text: cell.end?.edited ?? textOf(piecesOf(cell)),
});

export class Results {
  plots = el(".plots");
  #record;
  #panel;
  #views;

  /**
   * @param {Comparison} record
   * @param {Panel} panel
   * @param {{open: (cell: Cell, parting: number) => unknown, use: (cell: Cell) => unknown}} actions
   */
  constructor(record, panel, actions) {
    this.#record = record;
    this.#panel = panel;
    this.#views = record.cells.map((cell) => {
      const { label } = record.plan.variants[cell.variant];
      const [text, footer] = [new TokenText(label), el("span.hint")];
      const tools = isSaved()
        ? button("Inspect", () => actions.open(cell, this.#parting(cell)))
        : [
            button("Open in Write", () => actions.open(cell, this.#parting(cell)), {
              title: "Inspect its tokens, and write on",
            }),
            button("Use settings", () => actions.use(cell), {
              title: "Copy this cell's model and settings to the panel",
            }),
          ];
      return {
        cell,
        text,
        footer,
        card: el(
          ".sample",
          {},
          el("header", {}, label),
          text.element,
          el("footer", {}, footer, el("span.tools", {}, tools)),
        ),
      };
    });
    const rows = record.plan.seeds.map((seed) => [
      el("h2", {}, `Seed ${seed}`),
      el(
        ".samples",
        {},
        this.#views.filter(({ cell }) => cell.seed === seed).map(({ card }) => card),
      ),
    ]);
    this.element = el(".comparison", {}, this.plots, rows);
  }

  /**
   * Where a cell leaves the first of its seed, or where the first is left soonest.
   * @param {Cell} cell
   * @returns {number}
   */
  #parting(cell) {
    const [first, ...others] = this.#record.cells.filter(({ seed }) => seed === cell.seed);
    // Token healing writes the prompt's last token again, which shifts all the ids.
    const heals = (/** @type {Cell} */ { variant }) => Boolean(this.#record.plan.variants[variant].knobs.token_healing);
    const place = (/** @type {Cell} */ other) =>
      partingPlace(cell.tokens, other.tokens, cell.tokenizer === other.tokenizer && heals(cell) === heals(other)) ??
      Infinity;
    return cell === first ? Math.min(...others.map(place)) : place(first);
  }

  drawCells() {
    for (const { cell, text, footer } of this.#views) {
      const parting = this.#parting(cell);
      text.draw(piecesOf(cell));
      text.mark("parting", text.spans[parting]);
      const parted =
        parting < Infinity
          ? `parts at token ${parting + 1}`
          : this.#record.plan.variants.length > 1 && "has not parted";
      fill(footer, [count(cell.tokens.length, "token"), parted, cell.end?.reason].filter(Boolean).join(" · "));
    }
  }

  drawPlots() {
    const { plan, cells, prompt } = this.#record;
    const isMixed = cells.some(({ tokenizer }) => tokenizer !== cells[0].tokenizer);
    const extent = [count(plan.seeds.length, "seed"), !cells.every(({ end }) => end) && "stopped early"];
    const figures = [
      MEASURES.repetition,
      MEASURES.diversity,
      isMixed ? MEASURES.bits_per_byte : MEASURES.mean_surprise,
    ].map(({ title, help, of }) => {
      const points = plan.variants.map((variant, index) => ({
        ...variant,
        y: of(cells.filter((cell) => cell.variant === index).map(measured)),
      }));
      const subtitle = [help, plan.joined && plan.variants[0].model, `“${shortened(prompt, 30)}”`, ...extent]
        .filter(Boolean)
        .join(" · ");
      const chart = plot({ title, subtitle, axis: plan.axis, joined: plan.joined }, points);
      return el(
        "figure.card.plot",
        {},
        el(
          "figcaption",
          {},
          el("b", {}, title),
          saveButtons(title, () => chart),
          el("span.hint", {}, help),
        ),
        picture(chart, 280, chart.heightAt(280)),
      );
    });
    fill(this.plots, figures);
  }

  rows() {
    const { plan, cells, prompt } = this.#record;
    return cells.map((cell) => {
      const { label, model, knobs } = plan.variants[cell.variant];
      const figures = Object.fromEntries(
        Object.entries(MEASURES).map(([name, { of }]) => [name, of([measured(cell)])]),
      );
      const parting = this.#parting(cell);
      const facts = {
        tokens: cell.tokens.length,
        stopped: cell.end?.reason ?? "early",
        parts_at_token: parting < Infinity ? parting + 1 : null,
      };
      return { label, model, seed: cell.seed, knobs, prompt, text: measured(cell).text, ...facts, ...figures };
    });
  }

  csv() {
    const all = this.rows();
    const names = [...new Set(all.flatMap(({ knobs }) => Object.keys(knobs)))];
    const cellOf = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.join(", ") : value);
    const rows = all.map(({ knobs, ...row }) => ({
      ...row,
      ...Object.fromEntries(names.map((name) => [name, cellOf(knobs[name] ?? this.#panel.neutral[name])])),
    }));
    return toCsv([Object.keys(rows[0]), ...rows.map(Object.values)]);
  }
}
