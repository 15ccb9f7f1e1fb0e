// The Beams view's words for a run with particles.

/** @import {Hypothesis, RunNode} from "../store/records.js" */
import { count, percent } from "../shared/format.js";
import { fates } from "./beams.js";

/** @type {import("./beams.js").Style} */
export const PARTICLES = {
  title: "Particles",
  legend:
    "Heaviest first, with each one's share of the weight. Bold is this text; ✕ died, as it was too light or could not go on; ∎ ended.",
  rows: 6,
  figure: (score) => percent(Math.exp(score)),
};

/**
 * How often something happens, such as "about 12% of the time" or "about once in 4,300 tries".
 * @param {number} logprob
 */
export function howOften(logprob) {
  if (logprob > Math.log(0.995)) return "nearly always";
  if (logprob > Math.log(0.01)) return `about ${percent(Math.exp(logprob))} of the time`;
  const digits = -logprob / Math.LN10;
  const raised = String(Math.round(digits)).replace(/\d/g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[Number(digit)]);
  const tries = digits < 9 ? (10 ** digits).toLocaleString("en", { maximumSignificantDigits: 2 }) : `10${raised}`;
  return `about once in ${tries} tries`;
}

/**
 * The sentence that opens the view.
 * @param {Pick<RunNode, "knobs" | "end" | "forced">} run
 * @param {Hypothesis[][]} search
 */
export function findingOf({ knobs, end, forced }, search) {
  const steps = count(search.length, "step");
  if (!end) return "The particles are still writing; one of their texts is drawn at the end.";
  if (end.reason === "every token is banned") return `No particle could go on after ${steps}.`;
  if (end.met !== undefined) {
    const reach = end.reason === "length" ? " this far" : "";
    return `Left to itself, the model would have met the constraints${reach} ${howOften(end.met)}.`;
  }
  if (forced >= search.length) return "These tokens were given, so the particles had nothing to weigh.";
  const deaths = fates(search, []).flatMap((step) => step.filter(({ fate }) => fate === "died")).length;
  const weight = Number(knobs.power ?? 1) > 1 ? `its probability to the power ${knobs.power}` : "its probability";
  return `This text was drawn by ${weight}, after ${count(deaths, "rival")} had died in ${steps}.`;
}
