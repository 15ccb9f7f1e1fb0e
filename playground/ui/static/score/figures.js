// What a score's record says, as figures and sentences.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Score, Token} from "../store/records.js" */
/** @import {TokenText} from "../text/token-text.js" */
import { el } from "../shared/dom.js";
import { bits, count, percent, visible } from "../shared/format.js";
import { summary } from "../text/shading.js";

/** @param {Score} record */
export function figuresOf(record) {
  const { tokens, perplexity, bitsPerByte } = record;
  const lost = tokens.filter(({ cut }) => cut).length;
  const figure = (/** @type {string} */ name, /** @type {string | false | undefined} */ value) =>
    el(".card", {}, el("dt", {}, name), el("dd", {}, value || "–"));
  const scored = tokens.filter(({ lp }) => lp !== undefined).length;
  const forbidden = scored > 0 && `${lost.toLocaleString("en")} (${percent(lost / scored)})`;
  return [
    figure("Tokens", tokens.length.toLocaleString("en")),
    figure("Perplexity", perplexity?.toFixed(2)),
    figure("Bits per byte", bitsPerByte?.toFixed(3)),
    figure("Forbidden", forbidden),
    record.against && figure("KL, bits a token", meanDivergence(tokens)?.toFixed(3)),
  ];
}

/**
 * @param {TokenText} text
 * @param {Token[]} tokens
 * @param {boolean} asTokens with their ids and bytes
 */
export function drawTokens(text, tokens, asTokens) {
  text.draw(tokens.map((token) => ({ text: token.text, token })));
  if (!text.element.classList.toggle("as-tokens", asTokens)) return;
  for (const [place, { dataset }] of text.spans.entries()) {
    if (!dataset.facts)
      Object.assign(dataset, {
        label: nameOf(tokens[place]),
        facts: `${tokens[place].id}\n${tokens[place].bytes ?? ""}`,
      });
  }
}

/** @param {Score} record */
export const watermarkOf = ({ watermark }) => watermark && [el("b", {}, watermark), " "];

/** @param {Token} token */
export function tokenDetail(token) {
  const facts = [...(token.bytes === undefined ? [] : [`bytes ${token.bytes}`]), ...summary(token)];
  return [el("code", {}, nameOf(token)), ` ${facts.join(" · ")}`];
}

/** @param {Token[]} tokens */
function meanDivergence(tokens) {
  const known = tokens.flatMap(({ kl }) => (kl === undefined ? [] : [bits(kl)]));
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : undefined;
}

/** @param {Score} record */
export function disagreementOf({ model, against, tokens }) {
  const most = tokens.reduce((best, token) => ((token.kl ?? -1) > (best?.kl ?? -1) ? token : best), tokens[0]);
  if (most?.kl === undefined) return null;
  if (most.kl < 1e-4) return `${model} and ${against} agree on every token. `;
  return [
    `${model} and ${against} disagree most at `,
    el("code", {}, nameOf(most)),
    `, by ${bits(most.kl).toFixed(2)} bits. `,
  ];
}

const nameOf = (/** @type {Token} */ { label, text }) => visible({ label, text });

/**
 * @param {Score} record
 * @param {Panel} panel
 */
export function verdictOf({ tokens, finished }, panel) {
  /** @type {Map<string, number>} */
  const culprits = new Map();
  for (const { cut } of tokens) if (cut) culprits.set(cut, (culprits.get(cut) ?? 0) + 1);
  const named = [...culprits]
    .sort((one, other) => other[1] - one[1])
    .map(([knob, number]) => `${count(number, "token")} by ${panel.title(knob)}`);
  const risky = tokens.filter(({ risk }) => risk).length;
  return [
    named.length
      ? [
          "These settings could never write ",
          el("span.token.cut", {}, "the underlined tokens"),
          `: ${named.join(", ")}. `,
        ]
      : `These settings could have written every token${finished ? "" : " so far"}. `,
    risky > 0 && [
      "XTC only sometimes rules out ",
      el("span.token.risk", {}, "the dotted ones"),
      `: ${count(risky, "token")}.`,
    ],
  ];
}
