// Several answers to one prompt, grouped by their normalised text: does the model know, or guess?

/** @import {Node, RunNode} from "../store/records.js" */
/** @import {Tree} from "../text/tree.js" */
import { el, fill } from "../shared/dom.js";
import { count, shortened } from "../shared/format.js";
import { isBeamSearch, without } from "../text/replay.js";
import { piecesOfRuns, textOf } from "../text/tree.js";

const MOST_LISTED = 8;

/**
 * Without case, punctuation and spacing, but for the signs that belong to a number.
 * @param {string} text
 */
export function normalised(text) {
  const plain = text.normalize("NFKC").toLowerCase();
  return plain.replace(/(?:(?![-.,:/]\d|[%#])\p{P}|\s)+/gu, " ").trim() || plain.trim();
}

/**
 * The groups, largest first, each under its first text, and their entropy in bits.
 * @param {string[]} texts
 */
export function grouped(texts) {
  /** @type {Map<string, {text: string, size: number}>} */
  const byKey = new Map();
  for (const text of texts) {
    const [key, first] = [normalised(text), { text: text.trim(), size: 0 }];
    const group = byKey.get(key) ?? first;
    byKey.set(key, { ...group, size: group.size + 1 });
  }
  const groups = [...byKey.values()].sort((one, other) => other.size - one.size);
  const entropy = groups.reduce((sum, { size }) => sum + (size / texts.length) * Math.log2(texts.length / size), 0);
  return { groups, entropy };
}

/**
 * The finished draws from the same distribution as a run: its samples, and in a chat its retries, each seed once.
 * @param {Tree} tree
 * @param {RunNode} run
 */
export function drawsLike(tree, run) {
  const source = (/** @type {RunNode} */ { model, knobs }) =>
    JSON.stringify([model, Object.entries(without(knobs, ["seed", "n"])).sort()]);
  const isChat = Boolean(tree.root(run).turn);
  const draws = [...tree.nodes.values()]
    .filter((node) => node.type === "run")
    .filter(({ parent, start }) => parent === run.parent && start === run.start)
    .filter(
      (node) => node.batch === run.batch || (isChat && !node.given && !node.forced && source(node) === source(run)),
    )
    .filter(({ end }) => ["length", "end of text", "stop string"].includes(end?.reason ?? ""));
  const isPlain = !isBeamSearch(run) && (!isChat || !run.forced);
  return isPlain ? [...new Map(draws.map((node) => [`${node.seed} ${node.sample}`, node])).values()] : [];
}

export class Answers {
  element = el(".answers");

  /**
   * @param {Tree} tree
   * @param {Node | null} node
   */
  draw(tree, node) {
    const draws = node?.type === "run" && node.end ? drawsLike(tree, node) : [];
    if (draws.length < 2) return void fill(this.element);
    const { groups, entropy } = grouped(
      draws.map((run) => textOf(piecesOfRuns(tree.chain(run).runs).slice(run.start))),
    );
    const [size, noun] = [draws.length, tree.root(draws[0]).turn ? "answers" : "samples"];
    const finding =
      groups.length === 1
        ? `All ${size} ${noun} say the same.`
        : groups.length === size
          ? `All ${size} ${noun} differ.`
          : `${groups[0].size} of ${size} ${noun} say the same, among ${count(groups.length, "different text")}.`;
    const rows = groups
      .slice(0, MOST_LISTED)
      .map(({ text, size: own }) =>
        el("li", { style: `--share:${own / size}` }, el("b", {}, `${own}×`), shortened(text, 160) || "(nothing)"),
      );
    fill(
      this.element,
      el(
        "p.detail",
        { title: "Case, punctuation and spacing do not count" },
        el("b", {}, finding),
        ` Entropy ${entropy.toFixed(1)} of at most ${Math.log2(size).toFixed(1)} bits.`,
      ),
      groups.length > 1 && groups.length < size && el("ul", {}, rows),
    );
  }
}
