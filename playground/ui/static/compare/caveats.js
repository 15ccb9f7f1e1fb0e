// Where a comparison departs from what its form suggests, in words.

/** @import {Comparison, Knobs} from "../store/records.js" */

const list = new Intl.ListFormat("en-GB");

/**
 * A notice of those knobs of the panel or a column that the cells do not take.
 * @param {string} owner such as "the panel"
 * @param {Knobs} knobs
 * @param {{seeds: string[], length: unknown}} used
 */
export function unusedKnobs(owner, { n = 1, seed, max_new_tokens: ownLength }, { seeds, length }) {
  const notices = [];
  const unused = [n !== 1 && `Samples ${n}`, seed && seeds.join() !== seed && `Seed ${seed}`].flatMap(
    (own) => own || [],
  );
  if (unused.length) {
    const subject = `${owner}'s ${list.format(unused)} ${unused.length > 1 ? "are" : "is"}`;
    notices.push(`Each cell is one sample from one of the seeds above, so ${subject} not used.`);
  }
  if (ownLength !== undefined && ownLength !== length)
    notices.push(`A preset writes the panel's Length ${length}, so ${owner}'s Length ${ownLength} is not used.`);
  return notices;
}

/**
 * A notice that a schedule overrides a swept knob at first. If it does so throughout, the server says it.
 * @param {string} title the swept knob's
 * @param {unknown} schedule as typed
 * @param {number} length
 */
export function overridden(title, schedule, length) {
  const bound = Number(String(schedule ?? "").match(/(\d+)\D*$/)?.[1]);
  return bound < length
    ? [`${title} schedule sets the first ${bound} tokens of every cell, so the swept ${title} acts only after them.`]
    : [];
}

/**
 * Whether the cells of a row meet the same luck. A random number belongs to a step and a token's id.
 * @param {Pick<Comparison, "plan" | "cells">} record
 */
export function randomness({ plan: { variants }, cells }) {
  const isGreedy = (/** @type {Knobs} */ knobs) =>
    knobs.temperature === 0 && !knobs.temperature_schedule && !knobs.dynatemp_range && !knobs.xtc_probability;
  if (variants.every(({ knobs }) => isGreedy(knobs) || Number(knobs.num_beams) > 1))
    return "nothing is drawn at random";
  if (cells.some(({ tokenizer }) => tokenizer !== cells[0].tokenizer))
    return "cells with different tokenizers also differ by luck";
  if (new Set(variants.map(({ knobs }) => Boolean(knobs.token_healing))).size > 1)
    return "Token healing takes a step of its own, so cells with and without it also differ by luck";
  return "a row shares its random numbers";
}
