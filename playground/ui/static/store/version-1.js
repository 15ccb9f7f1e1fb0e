// Version 1 of the browser state, which was one entry of localStorage per view, as today's records.

/** @import {Bundle, Node, Story, Token} from "./records.js" */
import { isDate, rootNode, titleOf } from "./records.js";
import { isBundle, isKnobs } from "./validation.js";

export const ENTRIES = ["write", "story", "panel", "model", "shading", "compare", "compare-prompt", "score-text"];

/** @typedef {{bundles: Bundle[], settings: Record<string, unknown>}} Converted */

/**
 * Throws if the data is damaged. Ids follow from the content, so converting twice stores nothing twice.
 * @param {string} entry
 * @param {any} data
 * @param {Story} blank
 * @returns {Converted}
 */
export function convert(entry, data, blank) {
  const converted = convertUnchecked(entry, data, blank);
  if (!converted.bundles.every(isBundle)) throw new Error("damaged");
  return converted;
}

/** @type {typeof convert} */
function convertUnchecked(entry, data, blank) {
  if (entry === "write") return convertTexts(data);
  if (entry === "panel") {
    /** @type {Bundle[]} */
    const bundles = data.saved.map((/** @type {any} */ [name, knobs]) => ({
      item: { id: idFor([name, knobs]), kind: "preset", name, knobs, updated: Date.now() },
      parts: [],
    }));
    if (!isKnobs(data.knobs)) throw new Error("damaged");
    const preset = bundles.find(({ item }) => item.name === data.preset)?.item.id ?? data.preset;
    return { bundles, settings: { panel: { preset, knobs: data.knobs } } };
  }
  if (entry === "story") {
    if (typeof data.prompt !== "string") throw new Error("damaged");
    const story = { ...blank, ...data };
    story.entries = story.entries.map((/** @type {object} */ own) => ({
      keys: [],
      secondary_keys: [],
      content: "",
      constant: false,
      disabled: false,
      ...own,
    }));
    const id = idFor(data);
    const item = {
      id,
      kind: /** @type {const} */ ("story"),
      name: story.name || titleOf(story.prompt),
      named: Boolean(story.name),
      updated: Date.now(),
    };
    return { bundles: [{ item, parts: [{ type: "change", id: 1, story }] }], settings: { story: id } };
  }
  if (entry === "compare-prompt" || entry === "score-text") {
    const bundle = textBundle(idFor([entry, data]), [rootNode(data, 1)], data);
    return { bundles: [bundle], settings: { [entry]: { now: { item: bundle.item.id, node: 1 }, undo: [], redo: [] } } };
  }
  return { bundles: [], settings: { [entry]: data } };
}

/**
 * @param {any} data
 * @returns {Converted}
 */
function convertTexts({ prompt, current, undo, nodes }) {
  /** @type {Map<number, {bundle: Bundle, model: string, healing: boolean}>} */
  const homes = new Map();
  /** @type {Bundle[]} */
  const bundles = [];
  // Another tab may have gone on from a node after this one saved, so ids are not always in order.
  for (const { id, parent, model, healing, prompt: text, draft: _, ...run } of [...nodes].sort(
    (one, other) => one.id - other.id,
  )) {
    if (parent === null) {
      const bundle = textBundle(`v1-${id}`, [rootNode(text, id)], text);
      // Ids were first counted from 1, and only later taken from the clock.
      if (isDate(id / 1000)) bundle.item.updated = Math.round(id / 1000);
      bundles.push(bundle);
      homes.set(id, { bundle, model, healing });
      continue;
    }
    const home = homes.get(parent);
    if (!home) throw new Error("damaged");
    homes.set(id, home);
    /** @type {Token[]} */
    const tokens = run.tokens.map((/** @type {Token} */ token, /** @type {number} */ place) =>
      run.end?.reason === "end of text" && place === run.tokens.length - 1 ? { ...token, end: true } : token,
    );
    const { token_healing: _healing, ...knobs } = run.knobs;
    home.bundle.parts.push({
      ...{ type: "run", id, parent, given: 0, end: { reason: "the page was closed", hidden: 0 }, ...run },
      ...{ model: home.model, tokens, forced: tokens[run.given ?? 0]?.picked ? 1 : 0 },
      knobs: { ...withoutNulls(knobs), ...(home.healing && { token_healing: true }) },
    });
  }
  const placeOf = (/** @type {number} */ node) =>
    homes.has(node) ? [{ item: homes.get(node)?.bundle.item.id, node }] : [];
  const places = [...undo, current].flatMap(placeOf);
  const root = /** @type {any} */ (homes.get(current)?.bundle.parts[0]);
  if (root?.insert !== prompt) {
    // The prompt box held something else than the text below it. Both are kept, the typed one a step back.
    const typed = textBundle(idFor(prompt), [rootNode(prompt, 1)], prompt);
    bundles.push(typed);
    places.splice(root ? -1 : places.length, 0, { item: typed.item.id, node: 1 });
  }
  return { bundles, settings: { write: { now: places.pop(), undo: places, redo: [] } } };
}

/** @param {object} knobs */
const withoutNulls = (knobs) => Object.fromEntries(Object.entries(knobs).filter(([, value]) => value !== null));

/**
 * @param {string} id
 * @param {Node[]} parts
 * @param {string} text
 * @returns {Bundle}
 */
function textBundle(id, parts, text) {
  return { item: { id, kind: "text", name: titleOf(text), updated: Date.now() }, parts };
}

/** @param {unknown} content */
function idFor(content) {
  const text = JSON.stringify(content);
  let hash = 0;
  for (let place = 0; place < text.length; place++) hash = (hash * 131 + text.charCodeAt(place)) % 35184372088777;
  return `v1-${text.length}-${hash}`;
}
