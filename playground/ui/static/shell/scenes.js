// Putting a lesson's step or a link on the live page, and reading back what is on it.

/** @import {Knobs, Token} from "../store/records.js" */
/** @import {Part} from "./lesson-parts.js" */
import { Refusal } from "../shared/server.js";
import { compareTab, scoreTab, surroundings, theShell, writeTab } from "../shared/views.js";

/**
 * How a text is shown: `View` of `sampling/presets/links.py`.
 * @typedef {object} Viewing
 * @property {"write" | "compare" | "score"} tab
 * @property {string | null} view
 * @property {number | string | null} token its place from 1, or its text
 * @property {number | string | null} rival its id, or its text
 * @property {string | null} shade
 * @property {string} contrast
 * @property {string} outcome
 * @property {Record<string, (number | boolean)[]>} sweep
 * @property {{model: string, knobs: Knobs}[]} columns
 * @property {string[]} seeds
 * @property {boolean} many
 * @property {string} against
 * @property {boolean} bytes
 */
/** @typedef {Viewing & {model: string, text: string, knobs: Knobs}} Staged */
/** @typedef {Staged & {generate: boolean, replay: object | null, point: Part | null, claims: Partial<Record<Part, string[]>>}} Scene */
/** @typedef {{model: string, prompt: string, knobs: Knobs, view: Partial<Viewing>}} Captured and, in Write, its replay */

const TABS = { write: writeTab, compare: compareTab, score: scoreTab };
let staging = new AbortController();

/**
 * Run a scene and open its view. A later call takes over. The caller has checked that its models may be loaded.
 * @param {Staged & Partial<Scene>} scene
 * @param {"lesson" | "link"} source
 */
export async function stage(scene, source) {
  staging.abort();
  staging = new AbortController();
  const { signal } = staging;
  const [{ panel, picker }, { showTab }] = await Promise.all([surroundings(), theShell()]);
  panel.adopt(panel.changed(scene.knobs), `Before the ${source}`, source === "lesson");
  if (scene.model) picker.set(scene.model);
  showTab(scene.tab);
  const tab = await TABS[scene.tab]();
  if (!signal.aborted) await tab.stage(scene, signal);
}

/** What the tab in front shows, from its record. */
export async function capture() {
  const name = (await theShell()).frontTab();
  if (!Object.hasOwn(TABS, name)) throw new Refusal("A lesson's steps show Write, Compare or Score; open one of them.");
  return (await TABS[/** @type {keyof typeof TABS} */ (name)]()).capture();
}

/**
 * The index of the token that a view names. A word also finds the token that has a space in front of it.
 * @param {Token[]} tokens
 * @param {number | string} token
 */
export function placeOf(tokens, token) {
  const find = (/** @type {string} */ wanted) => tokens.findIndex(({ text }) => text === wanted);
  const place = typeof token === "number" ? token - 1 : find(token) < 0 ? find(` ${token}`) : find(token);
  if (!tokens[place]) throw new Refusal(`This text has no token ${JSON.stringify(token)} to select.`);
  return place;
}
