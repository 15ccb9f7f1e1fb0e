// The request for one position's chart.

/** @import {Knobs} from "../store/records.js" */
/** @import {Position} from "./why.js" */
import { without } from "../text/replay.js";

const ABOUT_THE_RUN = ["n", "best_of", "max_time"];

/**
 * @param {Position} position
 * @param {Knobs} chosen
 */
export function questionOf({ order, story, token, defaults, fixed }, chosen) {
  return {
    ...order,
    story: story?.(),
    knobs: without({ ...defaults, ...chosen, ...fixed }, ABOUT_THE_RUN),
    forced: token ? [token.id] : [],
    back: token?.back,
    curve: true,
  };
}
