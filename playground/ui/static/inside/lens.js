// The logit lens: what the model would say if it stopped after each layer.

/** @import {Answer} from "./findings.js" */
import { barChart } from "../charts/bars.js";
import { saveButtons } from "../charts/chart.js";
import { el } from "../shared/dom.js";
import { percent } from "../shared/format.js";
import { nameOf } from "./findings.js";

/**
 * @param {Answer} answer
 * @param {string} subtitle
 */
export function lensView({ lens, token }, subtitle) {
  const worst = Math.log(2 * Math.max(5, ...lens.map(({ rank }) => rank)));
  const rows = lens.map(({ rank, logprob, top_tokens: texts, top_token_ids: ids }, layer) => ({
    ...{ name: `Layer ${layer}`, value: 1 - Math.log(rank) / worst, figure: `rank ${rank.toLocaleString("en")}` },
    ...{ note: nameOf(texts[0]), bold: rank === 1, rank, logprob, texts, ids },
  }));
  const row = (
    /** @type {(typeof rows)[number]} */ { value, rank, logprob, texts, ids },
    /** @type {number} */ layer,
  ) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, String(layer)),
      el("td.climb", {}, el("span.bar.final", { style: `width:${100 * value}%` })),
      el("td.number", { title: percent(Math.exp(logprob)) }, rank.toLocaleString("en")),
      el(
        "td.guesses",
        {},
        texts.slice(0, 3).map((text, place) => el(ids[place] === token.id ? "code.own" : "code", {}, nameOf(text))),
      ),
    );
  const head = ["Layer", el("span.unseen", {}, "Its climb"), "Rank", "Best guesses"];
  const title = `The rank of ${nameOf(token.text)} after each layer`;
  return [
    el("h3", {}, "When it knew"),
    el(
      "table",
      { "aria-label": title },
      el(
        "thead",
        {},
        el(
          "tr",
          {},
          head.map((cell) => el("th", { scope: "col" }, cell)),
        ),
      ),
      el("tbody", {}, rows.map(row)),
    ),
    el(
      "footer",
      {},
      el("span.hint", {}, "As if the model stopped there. In early layers this is a poor guide to what it knows."),
      saveButtons("Lens", () => barChart(title, subtitle, rows)),
    ),
  ];
}
