// A comparison as a link or a lesson's step holds it, and the form that makes it again.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Captured, Viewing} from "../shell/scenes.js" */
/** @import {Comparison} from "../store/records.js" */
/** @import {Form} from "./setup.js" */
import { Refusal } from "../shared/server.js";
import { without } from "../text/replay.js";
import { PINNED } from "./setup.js";

/**
 * @param {Comparison | null} record
 * @param {Panel} panel
 * @returns {Captured}
 */
export function captureComparison(record, panel) {
  if (!record) throw new Refusal("There is no comparison yet; press Compare first.");
  const { variants, seeds, joined, axis } = record.plan;
  const { prompts = [record.prompt], references = null } = record.study?.design ?? {};
  if (record.study && (references || prompts.some((prompt) => prompt.includes("\n"))))
    throw new Refusal("A study with references, or with prompts of several lines, travels as a file; use Export JSON.");
  const [{ model, knobs }, prompt] = [variants[0], prompts.join("\n")];
  const shade = document.documentElement.dataset.shading;
  const view = { tab: /** @type {const} */ ("compare"), seeds, shade, many: Boolean(record.study) };
  if (!joined) {
    const columns = variants.map((variant) => ({ model: variant.model, knobs: variant.knobs }));
    return { model, prompt, knobs: {}, view: { ...view, columns } };
  }
  const names = Object.keys(knobs);
  const swept = [
    names.find((name) => panel.title(name) === axis),
    names.find((name) => `${panel.title(name)} ${panel.shown(name, knobs[name])}` === variants[0].series),
  ].flatMap((name) => name ?? []);
  const values = (/** @type {string} */ name) => [...new Set(variants.map((variant) => variant.knobs[name]))];
  const sweep = /** @type {Viewing["sweep"]} */ (Object.fromEntries(swept.map((name) => [name, values(name)])));
  return { model, prompt, knobs: without(knobs, swept), view: { ...view, sweep } };
}

/**
 * @param {Viewing} view
 * @param {Panel} panel
 * @returns {Partial<Form>}
 */
export function formOf({ sweep, columns, seeds }, panel) {
  const typed = (/** @type {number | boolean} */ value) => (value === true ? "on" : value === false ? "off" : value);
  const sweeps = Object.entries(sweep).map(([knob, values]) => ({ knob, values: values.map(typed).join(", ") }));
  if (sweeps.length)
    return { mode: "sweep", seeds: seeds.join(", "), sweeps: [sweeps[0], sweeps[1] ?? { knob: "", values: "" }] };
  const pinned = columns.map(({ model, knobs }) => ({
    ...{ model, settings: PINNED },
    pinned: { max_new_tokens: panel.neutral.max_new_tokens, ...panel.changed(knobs) },
  }));
  return { mode: "columns", seeds: seeds.join(", "), columns: pinned };
}
