// What "Shade by: outcome" has found, as plain data. `evaluate/forks/` makes it.

/** @import {RunNode} from "../store/records.js" */

/** @typedef {{probability: number, low: number, high: number}} Estimate with its 95% interval */
/** @typedef {{place: number, text: string, has_outcome: boolean}} Continuation it follows `place` tokens of the text */

/**
 * A place counts tokens: 0 is before the text.
 * @typedef {object} ForksRecord
 * @property {string} model
 * @property {string} outcome
 * @property {string} finding
 * @property {number} length in tokens, at which every continuation ends
 * @property {string} seed
 * @property {Estimate} before
 * @property {(Estimate & {token: string})[]} tokens
 * @property {number | null} decisive the index of the token that moved the probability most
 * @property {number[]} follows by place, the probability of the text's next token, until the outcome is settled
 * @property {Continuation[]} continuations
 * @property {string[]} notices
 * @property {boolean} isFinished
 */

/** @param {ForksRecord} record */
export const estimatesOf = ({ before, tokens }) => [before, ...tokens];

/**
 * The continuations behind the estimate at a place, each with its share of it, in the order in which they leave the text.
 * `stays` is the share of the text itself, up to where it settles the outcome.
 * @param {ForksRecord} record
 * @param {number} place
 */
export function behind({ tokens, follows, continuations }, place) {
  /** @type {Continuation[][]} */
  const byPlace = follows.map(() => []);
  for (const continuation of continuations) byPlace[continuation.place].push(continuation);
  const listed = [];
  let [stays, shared] = [1, ""];
  for (let at = place; at < follows.length && stays > 0; at++) {
    const weight = (stays * (1 - follows[at])) / byPlace[at].length;
    listed.push(...byPlace[at].map((continuation) => ({ ...continuation, shared, weight })));
    [stays, shared] = [stays * follows[at], shared + (tokens[at]?.token ?? "")];
  }
  return { listed, stays, shared };
}

/**
 * How many tokens after the prompt continuations may reach: as far as the text, or as its run could have gone.
 * @param {RunNode} run
 * @param {number} usual the length of a run that names none
 */
export function reachOf({ start, given, tokens, knobs, end }, usual) {
  const hasEnded = end?.reason === "end of text" || end?.reason === "stop string";
  return start + Math.max(tokens.length, hasEnded ? given + Number(knobs.max_new_tokens ?? usual) : 0);
}
