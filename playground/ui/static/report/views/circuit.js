// A circuit that Python has found.

/** @import {Circuit} from "../../causes/reading.js" */
import { CircuitView } from "../../causes/circuit.js";
import { el } from "../../shared/dom.js";

/** @param {{model: string, record: Circuit & {possible_edges: number, notices: string[]}}} section */
export default function circuitView({ model, record }) {
  const names = { subtitle: model, from: "the prompts", to: "the answer" };
  const found = { circuits: [record], possible: record.possible_edges, names, figures: {}, isDone: true };
  const draw = (/** @type {string | null} */ chosen) => view.draw(found, { chosen, off: [] });
  /** @type {CircuitView} */
  const view = new CircuitView(draw);
  // It takes its width from its place.
  requestAnimationFrame(() => draw(null));
  const notices = record.notices.map((notice) => el("p.notice", {}, notice));
  const status = el("p.status", {}, `${model} · measured on the pairs that chose it`);
  return [status, el(".messages", {}, notices), el(".inside", {}, el(".what-if", {}, view.element))];
}
