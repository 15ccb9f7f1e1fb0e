// What each tab puts into a report.

/** @import {Comparison, Node, RunNode, Score} from "../store/records.js" */
/** @import {Piece, Tree} from "../text/tree.js" */
/** @import {Position} from "../why/why.js" */
/** @import {Gathered} from "./saving.js" */
import { stateAfter, titleOf } from "../store/records.js";
import { textOf } from "../text/tree.js";
import { Flattened } from "./flatten.js";

/**
 * @param {{tree: Tree, node: Node | null, pieces: Piece[]}} state
 * @param {(run: RunNode, place: number) => Position} positionOf
 * @param {Record<string, any>} more of the section's fields
 * @returns {Gathered | null}
 */
export function gatherText({ tree, node, pieces }, positionOf, more) {
  const asked = node && tree.conversation(node).find(({ role }) => role === "user")?.content;
  if (!pieces.length && !asked) return null;
  const { nodes, current, sources } = new Flattened(tree, node, pieces);
  const places = sources.map(({ at, run, place }) => ({ at, depth: place, position: () => positionOf(run, place) }));
  return {
    title: more.story?.name || titleOf(asked || (node ? tree.prompt(node) : "") || textOf(pieces)),
    section: { view: "text", nodes, current, ...more },
    places: more.story ? places.toReversed() : places,
  };
}

/**
 * @param {Score | null} record
 * @param {(record: Score, place: number) => Position} positionOf
 * @returns {Gathered | null}
 */
export function gatherScore(record, positionOf) {
  if (!record) return null;
  const places = record.tokens.map((_, place) => ({
    ...{ at: String(place), depth: place - 1 },
    position: () => positionOf(record, place),
  }));
  return { title: titleOf(record.text), section: { view: "score", record }, places: places.slice(1) };
}

/**
 * @param {Comparison | null} record
 * @returns {Gathered | null}
 */
export function gatherComparison(record) {
  if (!record) return null;
  const { study, plan, prompt, cells } = record;
  if (study) {
    // Its other files spell out every knob, secret ones too.
    const files = Object.entries(study.report?.files ?? {}).filter(([name]) => /^(figure|table)\./.test(name));
    const report = study.report && { ...study.report, files: Object.fromEntries(files) };
    const section = { view: "study", record: { ...record, study: { ...study, report } } };
    return { title: titleOf(prompt), section, places: [] };
  }
  const places = cells.flatMap(({ variant, seed, sample = 0, tokens }, index) =>
    tokens.map((token, place) => {
      const { model, knobs } = plan.variants[variant];
      const position = () => {
        const written = tokens.slice(0, place).map(({ id }) => id);
        const order = { model, prompt, written, sample, state: stateAfter(tokens[place - 1]) };
        return { order, place, token, knobs, defaults: {}, fixed: { seed }, mayBranch: false };
      };
      return { at: `${index}:${place}`, depth: place, position };
    }),
  );
  places.sort((one, other) => one.depth - other.depth);
  return { title: titleOf(prompt), section: { view: "comparison", record }, places };
}
