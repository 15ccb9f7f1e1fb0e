// Changing the model: what is switched off or steered, and the test of it beside the intact model.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Form} from "../compare/setup.js" */
import { button, el } from "../shared/dom.js";
import { compareTab, theShell } from "../shared/views.js";
import { without } from "../text/replay.js";
import { switchedOff, titled } from "./findings.js";

// Each works on Pythia-160m and GPT-2 at layer 5 of 12.
const EXAMPLES = {
  Weddings: [" wedding", " thing"],
  "The ocean": [" ocean", " thing"],
  Food: [" delicious food", " other things"],
};
const [DEPTH, STRENGTH] = [5 / 12, 0.6];

/** @param {Panel} panel */
export const interventionKnobs = (panel) => panel.knobsOf("network").filter((name) => name !== "start_token");

/**
 * @param {{knobs: Knobs, text: string, layers: number, panel: Panel, change: (knobs: Knobs) => void}} state
 */
export function touchView({ knobs, text, layers, panel, change }) {
  const network = interventionKnobs(panel);
  const off = switchedOff(knobs.ablate);
  const isSteered = Boolean(knobs.steer_strength && knobs.steer_toward);
  const compare = async (/** @type {Partial<Form>} */ form) => {
    (await theShell()).showTab("compare");
    await (await compareTab()).runOn(text, { ...form, seeds: String(knobs.seed ?? 1) });
  };
  const column = (/** @type {Knobs} */ own, /** @type {number} */ place) => ({
    ...{ name: place ? "changed" : "intact", model: "", settings: "Pinned from the panel" },
    pinned: without(panel.changed(own), ["token_healing"]),
  });
  const beside = () => compare({ mode: "columns", columns: [without(knobs, network), knobs].map(column) });
  const sweep = () => {
    panel.set(Object.fromEntries(network.map((name) => [name, knobs[name]])));
    const sweeps = [
      { knob: "steer_strength", values: "0, 0.3, 0.6, 1.2" },
      { knob: "", values: "" },
    ];
    return compare({ mode: "sweep", sweeps });
  };
  const example = (/** @type {[string, string[]]} */ [name, [toward, away]]) => {
    const isOn = isSteered && knobs.steer_toward === toward;
    const own = { steer_toward: toward, steer_away: away, steer_layer: Math.round(DEPTH * layers) };
    const none = Object.fromEntries([...Object.keys(own), "steer_strength"].map((knob) => [knob, undefined]));
    const choose = () => change(isOn ? none : { ...own, steer_strength: STRENGTH });
    return button(name, choose, { class: "chip", "aria-pressed": String(isOn) });
  };
  const start = el("input", {
    ...{ type: "checkbox", checked: Boolean(knobs.start_token), "data-key": "start" },
    onchange: () => change({ start_token: !knobs.start_token }),
  });
  return [
    el("h3", {}, "Put it to the test"),
    el(
      "p",
      {},
      off.length
        ? [
            `Switched off: ${off.map(titled).join(", ")}. `,
            button("Switch all on", () => change({ ablate: undefined })),
          ]
        : "Click a cell to switch that part off, and the candidates follow.",
    ),
    el(
      "p",
      {},
      "Or steer towards a topic. The panel's “Ablation and steering” has the texts, the layer and the strength.",
    ),
    el(".chips", { role: "group", "aria-label": "Steer towards" }, Object.entries(EXAMPLES).map(example)),
    (off.length > 0 || isSteered) &&
      el(
        ".chips",
        {},
        button("Write on, beside the intact model", beside),
        isSteered && button("Sweep the strength", sweep),
      ),
    el("label.switch", {}, start, "Put the start token first, as TransformerLens does"),
  ];
}
