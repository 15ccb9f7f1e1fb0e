// How an item from the disk meets this browser's copy. Nothing written is lost, and nothing erased comes back unedited.

/** @import {Mark} from "./marks.js" */
/** @import {Item, Part} from "./records.js" */
import { ERASED, WHOLE } from "./marks.js";

/** @typedef {{item?: Item, parts: Part[], marks: Map<string | number, Mark>}} Ours parts matter only with marks */
/** @typedef {{item: Item | null, parts: Part[], isWhole: boolean}} Theirs with no item, it was erased */
/**
 * What is to be done. With "take", `settled` are the parts that need no sending any more. With "fork", ours becomes an
 * item of its own. With "resend", ours stays and the disk is to get all of it. "fetch" asks for all of theirs.
 * @typedef {{verb: "take", item: Item, parts: Part[], settled: number[]} | {verb: "resend", item: Item}
 *   | {verb: "replace" | "fork", item: Item, parts: Part[]} | {verb: "erase" | "ignore" | "fetch"}} Outcome
 */

const json = JSON.stringify;

/**
 * @param {Ours} ours
 * @param {Theirs} theirs
 * @returns {Outcome}
 */
export function merge({ item: own, parts: ownParts, marks }, { item, parts, isWhole }) {
  if (!item) {
    if (!own || !marks.size) return { verb: "erase" };
    // What the disk never saw is kept; in the trash, unless it was worked on here.
    const wasEdited = [...marks.values()].some(({ isEdit }) => isEdit);
    return { verb: "resend", item: wasEdited ? own : { ...own, deleted: true } };
  }
  if (!own) {
    const erased = marks.get(ERASED);
    // `updated` moves only every few seconds, so parts that this browser had not read count as writing too.
    if (erased && !parts.length && item.updated <= (erased.updated ?? 0)) return { verb: "ignore" };
    return erased && !isWhole ? { verb: "fetch" } : { verb: "replace", item, parts };
  }
  const known = new Map(ownParts.map((part) => [part.id, part]));
  const taken = [];
  const settled = new Set();
  for (const part of parts) {
    const [was, is, mark] = [json(known.get(part.id)) ?? "", json(part), marks.get(part.id)];
    // Only its author rewrites a part. Between copies the longer is the later, as parts grow.
    if (was !== is && mark && (mark.isEdit || was.length > is.length)) continue;
    if (was !== is) taken.push(part);
    if (mark) settled.add(part.id);
  }
  // A story's changes count on those before them, so two lines of them cannot be interleaved. A text's form a tree.
  const isChange = (/** @type {Part} */ part) => part.type === "change";
  const storiesDiverge =
    taken.some(isChange) && ownParts.some((part) => isChange(part) && marks.has(part.id) && !settled.has(part.id));
  const knobsDiverge = (marks.has("knobs") || marks.has(WHOLE)) && json(own.knobs) !== json(item.knobs);
  if (storiesDiverge || knobsDiverge) return isWhole ? { verb: "fork", item, parts } : { verb: "fetch" };
  return { verb: "take", item: mergedFields(own, item, marks), parts: taken, settled: [...settled] };
}

/**
 * @param {Item} own
 * @param {Item} theirs
 * @param {Ours["marks"]} marks
 * @returns {Item}
 */
function mergedFields(own, theirs, marks) {
  const isLater = marks.has(WHOLE) && own.updated > theirs.updated;
  const changed = Object.entries(own).filter(([name]) => isLater || marks.has(name));
  const item = { ...theirs, ...Object.fromEntries(changed), updated: Math.max(own.updated, theirs.updated) };
  // A name that the user gave outlasts one that follows the text.
  return theirs.named && !own.named ? { ...item, name: theirs.name, named: true } : item;
}
