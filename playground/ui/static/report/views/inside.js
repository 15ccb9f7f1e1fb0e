// "Inside the model" by itself, as Python's `why` gives it.

/** @import {Knobs} from "../../store/records.js" */
/** @import {Surroundings} from "../open.js" */
import { Inside } from "../../inside/inside.js";
import { el } from "../../shared/dom.js";

/**
 * @param {{model: string, knobs: Knobs}} section
 * @param {Surroundings} surroundings
 */
export default function insideView({ model, knobs }, { index, panel }) {
  const inside = new Inside(panel, { change() {}, askAgain() {} });
  const order = { model, section: index, at: "only" };
  inside.show({ identity: "only", order, knobs, token: undefined, candidates: [], alreadySaid: [], maySpend: false });
  const header = el("header", {}, el("h2", {}, "Inside the model", el("small", {}, model)));
  return el(".why", { "data-view": "inside" }, header, inside.element);
}
