// The server's answer on one position, and what the views need of it.

import { button } from "../shared/dom.js";
import { visible } from "../shared/format.js";

/** @typedef {{id: number, text: string}} Named */
/** @typedef {{rank: number, logprob: number, top_token_ids: number[], top_tokens: string[]}} LensLayer */
/** @typedef {{step: number, levels: string}} PackedMap */
/**
 * @typedef {object} Answer
 * @property {Named} token
 * @property {Named} versus
 * @property {number} logit_difference
 * @property {number} [intact] the same without ablation and steering, in a stored lesson
 * @property {Record<string, number>} contributions
 * @property {string[]} words
 * @property {number[]} context
 * @property {LensLayer[]} lens
 * @property {string[]} notices
 * @property {number} layers
 * @property {number} heads
 * @property {PackedMap} attention
 * @property {PackedMap} reads
 */

/** @param {PackedMap} map */
function unpacked({ step, levels }) {
  const text = atob(levels);
  const values = new Float32Array(text.length / 2);
  for (let at = 0; at < values.length; at++)
    values[at] = step * (((text.charCodeAt(2 * at + 1) << 24) >> 16) | text.charCodeAt(2 * at));
  return values;
}

export class Findings {
  #maps;

  /** @param {Answer} answer */
  constructor(answer) {
    this.answer = answer;
    this.isSplit = answer.context.length > 0;
    this.#maps = { attention: unpacked(answer.attention), reads: unpacked(answer.reads) };
  }

  /**
   * A figure for each word: one head's, or else the mean attention or the summed reading of all.
   * @param {"attention" | "reads"} kind
   * @param {string | null} component
   */
  byWord(kind, component) {
    const { words, heads, layers, context } = this.answer;
    const [map, size, head] = [this.#maps[kind], words.length, component?.match(/^head (\d+)\.(\d+)$/)];
    if (head) {
      const start = (Number(head[1]) * heads + Number(head[2])) * size;
      return [...map.subarray(start, start + size)];
    }
    if (kind === "reads") return context;
    const means = words.map(() => 0);
    for (let at = 0; at < map.length; at++) means[at % size] += map[at] / (layers * heads);
    return means;
  }

  /** @param {string} kind */
  total(kind) {
    return Object.entries(this.answer.contributions).reduce(
      (sum, [name, part]) => sum + (name.startsWith(kind) ? part : 0),
      0,
    );
  }
}

/**
 * The parts of a kind whose figures are largest one way.
 * @param {Record<string, number>} figures
 * @param {string} kind
 * @param {1 | -1} sign
 * @param {number} count
 */
export function largest(figures, kind, sign, count) {
  return Object.entries(figures)
    .filter(([name, part]) => name.startsWith(kind) && sign * part >= 0.005)
    .sort((one, other) => sign * (other[1] - one[1]))
    .slice(0, count);
}

/** @param {import("../shared/dom.js").Children} items as "a, b and c" */
export const listed = (items) =>
  items.map((item, place) => [place > 0 && (place === items.length - 1 ? " and " : ", "), item]);

/**
 * @param {string[]} names
 * @param {(name: string) => void} choose
 */
export const partLinks = (names, choose) =>
  names.map((name) => button(titled(name), () => choose(name), { class: "link" }));

export const nameOf = (/** @type {string} */ label) => visible({ label, text: "" });
export const signed = (/** @type {number} */ value) => `${value <= -0.005 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
export const titled = (/** @type {string} */ component) => component.replace("mlp", "MLP");

/**
 * The names in the text of the `ablate` knob, in the server's spelling.
 * @param {unknown} typed
 */
export function switchedOff(typed) {
  const parts = String(typed ?? "").split(/[\n,;]/);
  const spelt = (/** @type {string} */ part) => {
    const [layer, head] = (part.match(/\d+/g) ?? []).map(Number);
    if (/neuron/i.test(part)) return `neuron ${layer}.${head}`;
    return head === undefined ? `mlp ${layer}` : `head ${layer}.${head}`;
  };
  return parts.filter((part) => /\d/.test(part)).map(spelt);
}
