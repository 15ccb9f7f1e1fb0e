// One position that is no token of a record: what comes next, a token under other knobs, or a trace.

/** @import {Knobs, Token} from "../../store/records.js" */
/** @import {Surroundings} from "../open.js" */
import { el } from "../../shared/dom.js";
import { without } from "../../text/replay.js";
import { StoredWhy } from "../stored-why.js";

/**
 * @param {{model: string, knobs: Knobs, token?: Token | null, opened?: {view: string}}} section
 * @param {Surroundings} surroundings
 */
export default function positionView({ model, knobs, token, opened }, surroundings) {
  const why = new StoredWhy(surroundings, () => {});
  why.element.querySelector(".arrows")?.remove();
  why.show("only", model, { knobs, token: token ?? undefined }, opened?.view);
  const described = surroundings.panel.describe(without(knobs, ["seed", "max_new_tokens"]));
  return [model && el("p.status", {}, `${token ? "With other knobs: " : ""}${model} · ${described}`), why.element];
}
