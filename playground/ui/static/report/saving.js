// "Save as HTML": gather a tab's record and the server's answers about its tokens into one file.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Messages} from "../shared/dom.js" */
/** @import {Knobs} from "../store/records.js" */
/** @import {Position, Why} from "../why/why.js" */
/** @import {Section, Stored} from "./format.js" */
import { button, el, fill, progress } from "../shared/dom.js";
import { download } from "../shared/files.js";
import { count } from "../shared/format.js";
import { analyses, Refusal } from "../shared/server.js";
import { ask } from "../shared/views.js";
import { newItem } from "../store/records.js";
import { questionOf } from "../why/question.js";
import { encoded, FORMAT, VERSION } from "./format.js";

const MOST_CHARTS = 400; // as in `ui/report/positions.py`
const PLACING = ["model", "prompt", "start", "written", "messages", "story"];
const NOT_ASKED = [...PLACING, "started", "sample", "state", "back", "knobs", "may_spend"];

/** @typedef {{at: string, depth: number, position: () => Position}} Place `depth` is the length of its `written` */
/** @typedef {{title: string, section: Section, places: Place[], why?: Why}} Gathered the first places matter most */

const placing = (/** @type {Record<string, unknown>} */ order) => JSON.stringify(PLACING.map((name) => order[name]));

/**
 * The analyses that this page has had of a position under these knobs, the latest first.
 * @param {Record<string, any>} question
 * @returns {Stored[]}
 */
function analysesOf(question) {
  const own = placing(question);
  const agrees = (/** @type {Knobs} */ knobs = {}) =>
    Object.entries(knobs).every(([name, value]) => String(value || "") === String(question.knobs[name] || ""));
  return analyses
    .filter(({ payload }) => payload.written?.length === question.written.length && agrees(payload.knobs))
    .filter(({ payload }) => placing(payload) === own)
    .map(({ stream, payload, messages }) => {
      const asked = Object.fromEntries(Object.entries(payload).filter(([name]) => !NOT_ASKED.includes(name)));
      const { token, versus } = messages.at(-1) ?? {};
      return { stream, asked: stream === "why" ? { token: token.id, versus: versus.id } : asked, messages };
    })
    .reverse();
}

/**
 * A position's answers. None spends GPU quota, so on ZeroGPU only a position that was looked at has any.
 * @param {Record<string, any>} question
 * @returns {Promise<Stored[]>}
 */
async function answersTo(question) {
  const chart = await ask("inspect", { ...question, may_spend: false });
  return chart.costs ? [] : [{ stream: "inspect", asked: {}, messages: [chart] }, ...analysesOf(question)];
}

/**
 * @param {Gathered} gathered
 * @param {Panel} panel
 * @param {(done: number, all: number) => boolean} goesOn
 */
async function sectionsOf({ section, places, why }, panel, goesOn) {
  const asWritten = (/** @type {Position} */ position) => questionOf(position, (position.run ?? position).knobs ?? {});
  const shown = why?.asked;
  const depths = new Set([...analyses.map(({ payload }) => payload.written?.length), shown?.question.written.length]);
  const isShown = (/** @type {Record<string, any>} */ question) =>
    Boolean(shown?.position.token) && placing(question) === placing(shown?.question ?? {});
  const looked = places.filter(({ depth, position }) => {
    const question = depths.has(depth) && asWritten(position());
    return question && (isShown(question) || analysesOf(question).length > 0);
  });
  const wanted = [...new Set([...looked, ...places.slice(0, MOST_CHARTS)])];
  /** @type {Section[]} */
  const sections = [{ ...section, answers: {} }];
  const [{ answers = {} }, problems] = [sections[0], new Set()];
  const answered = (/** @type {Record<string, any>} */ question) =>
    answersTo(question).catch((error) => {
      if (!(error instanceof Refusal)) throw error;
      problems.add(error.message);
      return [];
    });
  let isAsWritten = false;
  for (const [done, { at, position }] of wanted.entries()) {
    if (!goesOn(done, wanted.length) || problems.size) break;
    const question = asWritten(position());
    const found = await answered(question);
    if (found.length) answers[at] = found;
    if (!shown || !isShown(question) || question.forced[0] !== shown.question.forced[0]) continue;
    const chosen = {
      ...shown.question.knobs,
      seed: question.knobs.seed,
      max_new_tokens: question.knobs.max_new_tokens,
    };
    isAsWritten = !panel.differences(question.knobs, chosen).length;
    sections[0].opened = { at, view: isAsWritten ? shown.view : "candidates" };
  }
  // What comes next, or a token under the panel's knobs, is no part of the record.
  const only = shown && !isAsWritten ? await answered(shown.question) : [];
  if (shown && only.length) {
    const { position, question, view } = shown;
    const own = { model: question.model, knobs: question.knobs, token: position.token };
    sections.push({ view: "position", ...own, answers: { only }, opened: { at: "only", view } });
  }
  return { sections, missing: places.length - Object.keys(answers).length, problems: [...problems] };
}

/**
 * The button, with its progress.
 * @param {() => Gathered | null} gather
 * @param {{panel: Panel, messages: Messages, why?: Why}} tab
 */
export function saveAsHtml(gather, { panel, messages, why }) {
  const status = el("span");
  let [isSaving, isHurried] = [false, false];
  const save = messages.guard(async () => {
    const gathered = gather();
    if (!gathered) throw new Refusal("There is nothing to save yet; write something first.");
    // The record may change while the answers come.
    const { title, section } = { title: gathered.title, section: structuredClone(gathered.section) };
    const frame = await ask("report-frame", { views: [section.view, "position"] });
    const { sections, missing, problems } = await sectionsOf({ ...gathered, section, why }, panel, (done, all) => {
      fill(status, progress({ text: `${done} of ${count(all, "token")}`, fraction: done / all }));
      return !isHurried;
    });
    const all = Object.entries(panel.declared);
    const declared = Object.fromEntries(all.map(([name, { title, scope }]) => [name, { title, scope }]));
    const head = { format: FORMAT, version: VERSION, id: newItem("text", "").id, title };
    const data = encoded({ ...head, knobs: { declared, neutral: panel.neutral }, sections }, frame.secrets);
    const name = [...title.replace(/[^\p{L}\p{N}]+/gu, " ").trim()].slice(0, 40).join("").trim() || "report";
    download(`${name}.html`, frame.before + data + frame.after, "text/html");
    const lacking = `Saved, but without the candidates of ${count(missing, "token")}.`;
    const cause =
      problems[0] ?? `A file has them for ${MOST_CHARTS} tokens, or on a shared GPU for those you selected.`;
    messages.show(missing ? [isHurried ? lacking : `${lacking} ${cause}`] : []);
  });
  const click = async () => {
    isHurried = isSaving;
    if (isSaving) return;
    isSaving = true;
    fill(saver, "Save now");
    await save().finally(() => {
      isSaving = false;
      fill(saver, "Save as HTML");
      fill(status);
    });
  };
  const saver = button("Save as HTML", click, { class: "link", title: "One file that works offline" });
  return el("span.saving.hint", {}, status, saver);
}
