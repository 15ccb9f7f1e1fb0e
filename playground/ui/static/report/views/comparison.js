// A comparison's plots and cells, and a slider that steps through its settings at one token.

/** @import {Cell, Comparison} from "../../store/records.js" */
/** @import {Surroundings} from "../open.js" */
import { randomness } from "../../compare/caveats.js";
import { piecesOf, Results } from "../../compare/results.js";
import { el, fill } from "../../shared/dom.js";
import { count } from "../../shared/format.js";
import { legend } from "../../text/shading.js";
import { TokenText } from "../../text/token-text.js";
import { StoredWhy } from "../stored-why.js";

/**
 * @param {{record: Comparison}} section
 * @param {Surroundings} surroundings
 */
export default function comparisonView({ record }, surroundings) {
  const [{ cells, plan, prompt, notices }, { panel }] = [record, surroundings];
  let [shown, place] = [0, 0];
  const [caption, text] = [el("b"), new TokenText("The chosen cell", (index) => show(shown, index - 1))];
  const why = new StoredWhy(surroundings, (by) => show(shown, place + by));
  /** @type {HTMLInputElement} */
  const slider = el("input", {
    ...{ type: "range", min: 0, max: cells.length - 1, value: 0, "aria-label": "Cell" },
    oninput: () => show(slider.valueAsNumber, place),
  });
  const stepper = el(".stepper", {}, "Step through the cells", slider, caption);
  const open = (/** @type {Cell} */ cell, /** @type {number} */ parting) => {
    show(cells.indexOf(cell), parting < Infinity ? parting : 0);
    stepper.scrollIntoView();
    slider.focus();
  };
  const results = new Results(record, panel, { open, use() {} });

  /**
   * @param {number} index of a cell
   * @param {number} near the place of one of its tokens
   */
  function show(index, near) {
    const cell = cells[index];
    const { label, model, knobs } = plan.variants[cell.variant];
    [shown, place] = [index, Math.max(0, Math.min(near, cell.tokens.length - 1))];
    [slider.valueAsNumber, slider.ariaValueText] = [index, `${label}, seed ${cell.seed}`];
    fill(caption, slider.ariaValueText);
    text.draw([{ text: prompt }, ...piecesOf(cell)]);
    text.select(place + 1);
    why.element.hidden = !cell.tokens.length;
    why.show(`${index}:${place}`, model, { place, token: cell.tokens[place], knobs });
  }

  results.drawCells();
  results.drawPlots();
  show(0, 0);
  const models = [...new Set(plan.variants.map(({ model }) => model))].join(", ");
  const status = `${models} · ${count(cells.length, "cell")} · ${randomness(record)} · a box marks where a cell parts`;
  const said = notices.map((notice) => el("p.notice", {}, notice));
  return [
    [el(".under-text", {}, el("p.status", {}, status), legend()), el(".messages", {}, said), results.element],
    [stepper, el(".card.text", {}, text.element), why.element],
  ];
}
