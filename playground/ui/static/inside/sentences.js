// What the grid shows, in words.

/** @import {Findings} from "./findings.js" */
import { el } from "../shared/dom.js";
import { largest, listed, partLinks, signed } from "./findings.js";

/** @typedef {(name: string) => void} Choose */

/** @type {(parts: [string, number][], choose: Choose) => import("../shared/dom.js").Child} */
const named = (parts, choose) =>
  listed(parts.map(([name, part]) => [partLinks([name], choose), `\u00a0(${signed(part)})`]));

/** @type {(figures: Record<string, number>, choose: Choose) => import("../shared/dom.js").Child} */
function largestMlps(figures, choose) {
  const mlps = [...largest(figures, "mlp", 1, 1), ...largest(figures, "mlp", -1, 1)];
  return mlps.length > 0 && ["Largest each way: ", named(mlps, choose), "."];
}

/**
 * @param {Findings} findings
 * @param {Choose} choose
 */
export function directSentence(findings, choose) {
  const { contributions } = findings.answer;
  const [pro, contra] = [largest(contributions, "head", 1, 2), largest(contributions, "head", -1, 1)];
  const sums = Object.entries({ heads: "head", MLPs: "mlp", embedding: "embedding", biases: "bias" })
    .concat("steering" in contributions ? [["steering", "steering"]] : [])
    .map(([title, kind]) => `${title}\u00a0${signed(findings.total(kind))}`);
  return [
    pro.length > 0 && [
      el("span.key.for"),
      "Of the heads, ",
      named(pro, choose),
      ` ${pro.length > 1 ? "do" : "does"} most for it. `,
    ],
    contra.length > 0 && [el("span.key.against"), "Most against it is ", named(contra, choose), "."],
    el("span.hint.sums", {}, `In all: ${sums.join(", ")}. `, largestMlps(contributions, choose)),
  ];
}

/**
 * @param {{figures: Record<string, number>, isDone: boolean}} record of what the lead loses without each part
 * @param {Choose} choose
 */
export function totalSentence({ figures, isDone }, choose) {
  const [pro, contra] = [largest(figures, "head", 1, 2), largest(figures, "head", -1, 1)];
  return [
    pro.length > 0 && [
      el("span.key.for"),
      isDone ? "It" : "So far, it",
      " loses most without ",
      named(pro, choose),
      ". ",
    ],
    contra.length > 0 && [el("span.key.against"), "It gains most without ", named(contra, choose), "."],
    !pro.length && !contra.length && (isDone ? "No single head matters to it." : "Each part is switched off in turn."),
    el(
      "span.hint.sums",
      {},
      "Total effects do not add up, as parts stand in for each other. ",
      largestMlps(figures, choose),
    ),
  ];
}
