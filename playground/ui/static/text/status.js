// The lines under a text. All are drawn from the run's record, and say so where the controls have moved on.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Knobs, RunNode} from "../store/records.js" */
import { button, el } from "../shared/dom.js";
import { count, percent } from "../shared/format.js";
import { hasParticles, isBeamSearch, without } from "./replay.js";
import { shadeBy } from "./shading.js";

/**
 * @param {RunNode} node
 * @param {RunNode[]} batch
 * @param {string} otherwise what to say while it has not ended
 */
export function statusOf(node, batch, otherwise) {
  const [{ seconds, perPass }] = batch;
  const tokens = batch.reduce((sum, sample) => sum + sample.tokens.length, 0);
  const parts = [
    node.model,
    count(tokens, "token") + (batch.length > 1 ? ` in ${batch.length} samples` : ""),
    tokens && seconds && `${(tokens / seconds).toFixed(tokens / seconds < 10 ? 1 : 0)} tokens/s`,
    perPass && `${perPass.toFixed(1)} tokens per pass`,
    hasParticles(node) && `${node.knobs.particles} particles`,
    isBeamSearch(node) ? `${node.knobs.num_beams} beams` : `seed ${node.seed}`,
    node.end ? `stopped: ${node.end.reason}` : otherwise,
  ];
  return parts.filter(Boolean).join(" · ");
}

/**
 * @param {RunNode} node
 * @param {RunNode[]} batch
 * @param {Panel} panel
 */
export function effectsOf(node, [{ effects = {} }], panel) {
  const tallies = Object.entries(effects).map(([knob, [changes, mass]]) => ({
    title: panel.title(knob),
    changes,
    mass,
  }));
  const [most] = tallies.toSorted((one, other) => other.mass - one.mass);
  const idle = tallies.filter(({ changes }) => !changes).map(({ title }) => title);
  return [
    most?.mass > 0 && [
      el("b", {}, most.title),
      ` cut most: ${percent(most.mass)} of the model's probability per token. `,
    ],
    node.tokens.some(({ g }) => g !== undefined) && [
      button("Shade what the grammar took", () => shadeBy("grammar")),
      " ",
    ],
    idle.length > 0 && [el("b", {}, idle.join(", ")), " changed nothing. "],
    node.end?.edited !== undefined && "A hook changed the text afterwards.",
  ];
}

/**
 * The panel as it would have to be for a run. An empty seed box and a single Step are no difference.
 * @param {RunNode} run
 * @param {Knobs} now
 * @returns {Knobs}
 */
export function panelFor(run, now) {
  return without(
    {
      n: now.n,
      best_of: now.best_of,
      ...run.knobs,
      seed: now.seed === undefined || isBeamSearch(run) ? now.seed : run.seed,
    },
    [],
  );
}

/**
 * A sentence on how the controls differ from a record, with a button that sets them back; nothing if they agree.
 * @param {string} verb
 * @param {{model: string, knobs: Knobs}} record
 * @param {{panel: Panel, picker: Picker}} controls
 */
export function movedOn(verb, { model, knobs }, { panel, picker }) {
  const differences = [
    ...(model === picker.model ? [] : [`${model} (now ${picker.model})`]),
    ...panel.differences(knobs),
  ];
  if (!differences.length) return null;
  const restore = () => {
    panel.adopt(knobs, "Before restoring");
    picker.set(model);
  };
  const listed =
    differences.length > 4 ? [...differences.slice(0, 3), `${differences.length - 3} more differences`] : differences;
  return [`${verb} with ${listed.join(", ")}. `, button("Restore these", restore, { title: differences.join("\n") })];
}
