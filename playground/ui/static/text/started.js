// How much of a typed text is the beginning of a grammar's text, so that the grammar goes on and does not start again.

/** @import {Knobs, Node, RunNode, TextNode} from "../store/records.js" */
/** @import {Tree} from "./tree.js" */
import { placeAfter } from "./merging.js";
import { piecesOfRuns, textOf } from "./tree.js";

const GRAMMARS = ["json_schema", "regex", "grammar"];

export const hasGrammar = (/** @type {Knobs} */ knobs) => GRAMMARS.some((name) => knobs[name]);

/**
 * The characters, as Python counts them, at the end of a typed text's prompt that go back to an unfinished run under a
 * grammar. A conversation needs none, as all of a started answer counts.
 * @param {Tree} tree
 * @param {TextNode} typed
 * @param {Knobs} knobs
 */
export function startedIn(tree, typed, knobs) {
  if (!hasGrammar(knobs) || tree.root(typed).turn) return 0;
  /** @type {TextNode[]} */
  const edits = [];
  /** @type {Node | undefined} */
  let run = typed;
  for (; run?.type === "text" && !run.restarts; run = tree.parent(run)) edits.unshift(run);
  if (run?.type !== "run" || GRAMMARS.some((name) => run.knobs[name] !== knobs[name])) return 0;
  let { from, to, isWhole } = stretchOf(tree, run);
  for (const edit of edits) {
    const isGone = edit.from <= from && edit.to >= to && edit.to > edit.from;
    if (isGone && (!edit.insert || edit.from < from)) return 0;
    if (edit.from < to && edit.to >= to) isWhole = false;
    const isInFront = edit.from < from && edit.to <= from;
    from = edit.from < from && !isInFront ? edit.from + edit.insert.length : placeAfter(from, [edit]);
    to = !isWhole && edit.from <= to && edit.to >= to ? edit.from + edit.insert.length : placeAfter(to, [edit]);
  }
  const prompt = tree.prompt(typed);
  return isWhole && prompt.length >= to ? 0 : [...prompt.slice(from)].length;
}

/**
 * Where a run's grammar began and where its text ends. After an end of text that was written past, it began again.
 * @param {Tree} tree
 * @param {RunNode} run
 */
function stretchOf(tree, run) {
  const [prompt, pieces] = [tree.prompt(run), piecesOfRuns(tree.chain(run).runs)];
  const restart = pieces.slice(0, -1).findLastIndex(({ token }) => token?.end) + 1;
  const begun = run.started && !restart ? [...prompt].slice(-run.started).join("").length : 0;
  return {
    from: prompt.length - begun + textOf(pieces.slice(0, restart)).length,
    to: prompt.length + textOf(pieces).length,
    isWhole: run.end?.reason === "end of text",
  };
}
