// A scored text.

/** @import {Score} from "../../store/records.js" */
/** @import {Surroundings} from "../open.js" */
import { disagreementOf, drawTokens, figuresOf, tokenDetail, verdictOf, watermarkOf } from "../../score/figures.js";
import { el, fill } from "../../shared/dom.js";
import { legend } from "../../text/shading.js";
import { TokenText } from "../../text/token-text.js";
import { StoredWhy } from "../stored-why.js";

/**
 * @param {{record: Score, prompt?: string, bytes?: boolean, opened?: {at: string, view: string}, answers: object}} section
 * @param {Surroundings} surroundings
 */
export default function scoreView({ record, prompt, bytes, opened, answers }, surroundings) {
  const [{ tokens, model, knobs, notices }, { panel }] = [record, surroundings];
  const [text, detail] = [new TokenText("Scored text", select), el("p.detail", { "aria-live": "polite" })];
  let selected = 0;
  const why = new StoredWhy(surroundings, (by) => tokens[selected + by] && select(selected + by));
  const draw = () => drawTokens(text, tokens, asTokens.checked);
  /** @type {HTMLInputElement} */
  const asTokens = el("input", { type: "checkbox", checked: bytes, onchange: draw });

  /**
   * @param {number} place
   * @param {string} [view]
   */
  function select(place, view) {
    const token = tokens[place];
    selected = place;
    text.select(place);
    fill(detail, tokenDetail(token));
    why.element.hidden = token.lp === undefined || !Object.keys(answers).length;
    if (!why.element.hidden) why.show(String(place), model, { place, token, knobs }, view);
  }

  draw();
  why.element.hidden = true;
  const [first] = Object.keys(answers);
  if (opened || first) select(Number(opened?.at ?? first), opened?.view);
  const result = el(
    ".result",
    {},
    el("dl.figures", {}, figuresOf(record)),
    el("p.effects", {}, watermarkOf(record), disagreementOf(record), verdictOf(record, panel)),
    el(".card.output", {}, prompt && el("p.hint", {}, `After “${prompt}”`), text.element),
    el(
      ".under-text",
      {},
      el("label.switch", {}, asTokens, "Show ids and bytes"),
      legend(Boolean(record.against || record.watermark)),
    ),
    detail,
  );
  const said = notices.map((notice) => el("p.notice", {}, notice));
  return [el("p.status", {}, `${model} · ${panel.describe(knobs)}`), el(".messages", {}, said), result, why.element];
}
