// The knob panel: presets, Reset, and how many knobs of each group are on.

import { mounted } from "./view.js";

// These say how much to write, not how, so a preset leaves them alone.
const KEPT_BY_PRESETS = ["max_new_tokens", "seed", "n"];

/** What the panel's controls show now, by knob name. */
export async function knobValues() {
  return (await mounted("panel")).actions.values();
}

export default function panel(view, { presets, neutral, groups }) {
  const changed = (values) => Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== neutral[name]));

  function set(values) {
    view.update(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, { value }])));
  }

  async function values() {
    const { preset, ...knobs } = await view.read();
    return changed(knobs);
  }

  async function applyPreset() {
    const { preset } = await view.read();
    set(Object.fromEntries(Object.entries(presets[preset]).filter(([name, value]) => !KEPT_BY_PRESETS.includes(name) || value !== neutral[name])));
  }

  async function reset() {
    set(presets[(await view.read()).preset]);
  }

  let labels = "";
  async function knobChanged() {
    const active = await values();
    const updates = Object.entries(groups).map(([title, names]) => {
      const number = names.filter((name) => name in active).length;
      return [title, { label: number ? `${title} (${number} active)` : title }];
    });
    if (labels !== (labels = JSON.stringify(updates))) view.update(Object.fromEntries(updates));
  }

  knobChanged();
  return { values, applyPreset, reset, knobChanged };
}
