// The request that writes a node's text again, for links and code. It reads the records alone.

/** @import {Knobs, RunNode} from "../store/records.js" */
/** @import {Tree} from "./tree.js" */

// These bear on how much is written or on which sample is kept, not on what one sample draws.
const ABOUT_THE_BATCH = ["n", "best_of", "max_time"];

/**
 * @param {Knobs} knobs
 * @param {string[]} names
 * @returns {Knobs}
 */
export function without(knobs, names) {
  return Object.fromEntries(
    Object.entries(knobs).filter(([name, value]) => value !== undefined && !names.includes(name)),
  );
}

/** @param {{knobs: Knobs}} run */
export function isBeamSearch({ knobs }) {
  return Number(knobs.num_beams ?? 1) > 1;
}

/** @param {{knobs: Knobs}} run */
export function hasParticles({ knobs }) {
  return Number(knobs.particles ?? 1) > 1;
}

/**
 * Whether one run could have written both.
 * @param {RunNode} earlier
 * @param {RunNode} later
 */
function drawsAlike(earlier, later) {
  const drawing = (/** @type {RunNode} */ { seed, sample, knobs }) =>
    JSON.stringify([
      seed,
      sample,
      Object.entries(without(knobs, [...ABOUT_THE_BATCH, "max_new_tokens", "seed"])).sort(),
    ]);
  const ranOut = ["length", "by you"].includes(earlier.end?.reason ?? "");
  const reachesIt = later.start >= earlier.start + earlier.given + earlier.forced;
  // A hook sees, and may edit, each run's text by itself.
  return (
    ranOut && reachesIt && !later.given && !later.forced && !later.knobs.hooks && drawing(earlier) === drawing(later)
  );
}

/**
 * Only tokens that the seed would not give are spelt out.
 * @param {Tree} tree
 * @param {RunNode} node
 */
export function replayOf(tree, node) {
  const { runs } = tree.chain(node);
  const tokens = tree.tokens(node);
  const ids = tokens.map(({ id }) => id);
  let first = runs.length - 1;
  const isSearch = isBeamSearch(node) || hasParticles(node);
  while (first > 0 && !isSearch && drawsAlike(runs[first - 1], runs[first])) first--;
  const start = Math.min(ids.length, runs[first].start + runs[first].given);
  return {
    model: node.model,
    ...tree.context(node),
    /** @type {Knobs} */
    knobs: { ...without(node.knobs, ABOUT_THE_BATCH), seed: node.seed },
    sample: isBeamSearch(node) ? 0 : node.sample,
    written: ids.slice(0, start),
    // What beams or particles find depends on how far they went, and on which of them was chosen.
    forced: ids.slice(start, isSearch ? ids.length : start + runs[first].forced),
    picked: tokens.flatMap((token, place) => (token.picked ? [place] : [])),
    most_tokens: ids.length - start,
  };
}

/**
 * The same for code, which has no length but the knob's.
 * @param {Tree} tree
 * @param {RunNode} node
 */
export function codeOf(tree, node) {
  const replay = replayOf(tree, node);
  const isBestBeam = isBeamSearch(node) && tree.batch(node)[0].id === node.id;
  if (
    (isBestBeam || hasParticles(node)) &&
    !(node.given || node.forced) &&
    ["length", "end of text", "stop string"].includes(node.end?.reason ?? "") &&
    node.search?.length !== 1
  ) {
    return { ...replay, knobs: without(replay.knobs, isBestBeam ? ["seed"] : []), forced: [], most_tokens: undefined };
  }
  if (Number(replay.knobs.min_new_tokens ?? 0) <= replay.most_tokens) return replay;
  const forced = tree.tokens(node).slice(replay.written.length);
  return { ...replay, knobs: without(replay.knobs, ["min_new_tokens"]), forced: forced.map(({ id }) => id) };
}
