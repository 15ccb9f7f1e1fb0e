// A report's data: how it is written into its file, and how the Library reads it back. `docs/reports.md` describes it.

/** @import {Bundle} from "../store/records.js" */
import { Refusal } from "../shared/server.js";
import { rootNode, titleOf } from "../store/records.js";
import { isBundle } from "../store/validation.js";

/** @typedef {{stream: string, asked: Record<string, unknown>, messages: any[]}} Stored one answer of the server's */
/**
 * Its other fields are those that `views/VIEW.js` takes.
 * @typedef {{view: string, answers?: Record<string, Stored[]>, [field: string]: any}} Section `answers` are by position
 */
/**
 * @typedef {object} Report
 * @property {string} format
 * @property {number} version
 * @property {string} id
 * @property {string} title
 * @property {{declared: Record<string, {title: string, scope: string}>, neutral: Record<string, any>}} knobs
 * @property {Section[]} sections
 * @property {[title: string, address: string][]} [links] to the other pages of a site
 */

export const FORMAT = "lm-playground-report";
export const VERSION = 1;

const DATA = /<script [^<>]*id="lm-playground-report"[^<>]*>([^<]*)<\/script>/;
const LOCAL = /^([/\\~.]|[a-z]:[/\\])|\\|\/.*\//i;

/**
 * The data as it stands in the file: without secret knobs or a model's folder, and with no "<" that could end it.
 * @param {Report} report
 * @param {string[]} secrets names of knobs
 */
export function encoded(report, secrets) {
  /** @type {Set<string>} */
  const paths = new Set();
  let text = JSON.stringify(report, (name, value) => {
    if ((name === "model" || name === "against") && typeof value === "string" && LOCAL.test(value)) paths.add(value);
    return secrets.includes(name) ? undefined : value;
  });
  const inJson = (/** @type {string} */ words) => JSON.stringify(words).slice(1, -1);
  // Labels, notices and figures name the model too.
  for (const path of [...paths].sort((one, other) => other.length - one.length)) {
    const name = path.split(/[/\\]/).findLast((part) => /[^.~]/.test(part));
    if (name) text = text.replaceAll(inJson(path), () => inJson(name));
  }
  return text.replaceAll("<", "\\u003c");
}

/** @param {string} text of a file */
export const isReport = (text) => /^\s*</.test(text);

/**
 * What a report gives the Library. Only its data is read; the file is never parsed as HTML.
 * @param {string} text
 * @param {string} name of the file
 * @returns {Bundle[]}
 */
export function bundlesIn(text, name) {
  const damaged = new Refusal(`${name} is damaged or cut short, so nothing was imported; save it again.`);
  if (!text.includes(FORMAT)) throw new Refusal(`${name} is no report; choose a file from Save as HTML.`);
  /** @type {Report} */
  let report;
  try {
    report = JSON.parse(text.match(DATA)?.[1] ?? "");
  } catch {
    throw damaged;
  }
  if (report?.version > VERSION) throw new Refusal(`${name} was written by a newer release; upgrade to open it.`);
  if (report?.format !== FORMAT || report.version !== VERSION || !Array.isArray(report.sections)) throw damaged;
  if (typeof report.id !== "string" || typeof report.title !== "string") throw damaged;
  const all = report.sections.flatMap((section) =>
    Array.isArray(section?.scenes) ? section.scenes.flat() : [section],
  );
  const kept = all.flatMap((section) => contentOf(section ?? {}) ?? []);
  const bundles = kept.map(({ kind, parts }, place) => {
    const own = titleOf(report.title || name) + (kept.length > 1 ? ` (${place + 1})` : "");
    return { item: { id: `report-${report.id}-${place}`, kind, name: own, named: true, updated: Date.now() }, parts };
  });
  if (!bundles.every(isBundle)) throw damaged;
  if (!bundles.length) throw new Refusal(`${name} holds no text, chat, story, comparison or score to import.`);
  return bundles;
}

/**
 * @param {Section} section
 * @returns {{kind: any, parts: any} | null}
 */
function contentOf({ view, nodes, story, record, prompt, text }) {
  if (story) return { kind: "story", parts: [{ type: "change", id: 1, story }] };
  if (view === "text") return { kind: nodes?.[0]?.turn ? "chat" : "text", parts: nodes };
  if (view === "comparison") return { kind: "comparison", parts: [record] };
  // The server measures a study again, and so makes the files that the report leaves out.
  if (view === "study")
    return { kind: "comparison", parts: [{ ...record, study: { ...record?.study, report: undefined } }] };
  if (view === "score" && !prompt) return { kind: "score", parts: [record] };
  const words = view === "score" ? prompt + record?.text : text;
  return words ? { kind: "text", parts: [rootNode(words, 1)] } : null;
}
