// Start a saved file: draw its sections, and let its stored answers stand in for the server.

/** @import {Report, Section, Stored} from "./format.js" */
import { KnobWords } from "../panel/words.js";
import { el, fill } from "../shared/dom.js";
import { answerFrom } from "../shared/server.js";
import { shadeBy, stageTitles } from "../text/shading.js";

/**
 * @typedef {object} Surroundings
 * @property {number} index of the section
 * @property {import("../panel/panel.js").Panel} panel only its words, as there are no controls
 * @property {string[][]} links to the other pages of a site
 * @property {(section: Section) => HTMLElement} draw a section inside this one
 */
/** @typedef {(section: any, surroundings: Surroundings) => import("../shared/dom.js").Child} ReportView */

/** @type {Record<string, string>} whose styles a view has */
const TABS = { score: "score", comparison: "compare", study: "compare" };

/**
 * Of a position's answers, those to a request. A field that either leaves open agrees with anything.
 * @param {Stored[]} answers
 * @param {string} stream
 * @param {Record<string, unknown>} request
 */
export function matching(answers, stream, request) {
  // Until a rival is named, the pair is the one that was looked at.
  const wanted = stream === "why" && request.versus === undefined ? {} : request;
  const agrees = (/** @type {[string, unknown]} */ [name, value]) =>
    value === undefined || wanted[name] === undefined || JSON.stringify(value) === JSON.stringify(wanted[name]);
  return answers.filter((answer) => answer.stream === stream && Object.entries(answer.asked).every(agrees));
}

/** @param {Section} section */
export function shadingOf({ record, forks }) {
  return record?.against ? "disagreement" : record?.watermark ? "watermark" : forks ? "outcome" : "surprise";
}

/** @param {Record<string, ReportView>} views */
export function openReport(views) {
  /** @type {Report} */
  const report = JSON.parse(document.getElementById("lm-playground-report")?.textContent ?? "");
  const { title, sections, links = [] } = report;
  const panel = /** @type {any} */ (Object.assign(new KnobWords(report.knobs), { knobs: {}, onChange() {} }));
  stageTitles.of = (stage) => panel.title(stage);
  /** @type {Section[]} */
  const drawn = [];
  answerFrom((stream, request) => matching(drawn[request.section]?.answers?.[request.at] ?? [], stream, request));
  const draw = (/** @type {Section} */ section) => {
    const content = views[section.view](section, { index: drawn.push(section) - 1, panel, draw, links });
    return el(".part", { "data-tab": TABS[section.view] ?? ((section.nodes || section.forks) && "write") }, content);
  };
  shadeBy(shadingOf(sections[0]));
  if (title) document.title = title;
  const anchors = links.map(([name, href]) => el("a", { href }, name));
  fill(
    /** @type {HTMLElement} */ (document.querySelector("main")),
    el(
      ".view.report",
      {},
      title && el("h1", {}, title),
      sections.map(draw),
      links.length > 0 && el("nav", { "aria-label": "Other lessons" }, anchors),
      title && el("footer.hint", {}, "Saved from LM Playground. No model runs here; every figure was stored."),
    ),
    document.querySelector(".token-tooltip"),
  );
  followTheme(!title);
}

/** @param {boolean} isOutput of a notebook, which tells its theme and is told the height */
function followTheme(isOutput) {
  const [root, scheme] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  if (!isOutput) {
    scheme.onchange = () => root.classList.toggle("dark", scheme.matches);
    return void root.classList.toggle("dark", scheme.matches);
  }
  root.toggleAttribute("data-framed", true);
  addEventListener("message", ({ source, data }) => source === parent && root.classList.toggle("dark", data?.isDark));
  const tell = () => parent.postMessage({ height: Math.ceil(document.body.getBoundingClientRect().height) + 2 }, "*");
  new ResizeObserver(tell).observe(document.body);
  tell();
}
