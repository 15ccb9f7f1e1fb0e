// A token on screen: its shade, its marks, and its figures under the pointer.

/** @import {Token} from "../store/records.js" */
import { el, fill, select } from "../shared/dom.js";
import { bits, percent, shortened, visible } from "../shared/format.js";

/** @type {Record<string, {ends: string[], level: (token: Token) => number} | null>} */
const SCALES = {
  surprise: { ends: ["0", "12+ bits"], level: ({ lp = 0 }) => bits(lp) / 12 },
  probability: { ends: ["0", "100%"], level: ({ lp = 0 }) => Math.exp(lp) },
  entropy: { ends: ["0", "10+ bits"], level: ({ h = 0 }) => bits(h) / 10 },
  grammar: { ends: ["0", "100% taken"], level: ({ g = 0 }) => g },
  disagreement: { ends: ["0", "2+ bits of KL"], level: ({ kl = 0 }) => bits(kl) / 2 },
  watermark: { ends: ["1", "6+ nats"], level: ({ w = 0 }) => Math.max(0, w - 1) / 5 },
  outcome: { ends: ["0", "100% likely"], level: () => 0 }, // until `forks.js` has found it
  nothing: null,
};
const ONLY_IN_SCORES = ["disagreement", "watermark"];

/** @type {((scale: string) => void)[]} */
const listeners = [];
/** @type {WeakMap<Element, Token>} */
const tokens = new WeakMap();
const tooltip = el(".token-tooltip", { role: "tooltip", hidden: true });
document.body.append(tooltip);
addEventListener("scroll", () => hover(null), true);

export const stageTitles = { of: (/** @type {string} */ stage) => stage };

/** @param {(scale: string) => void} listener */
export function onShading(listener) {
  listeners.push(listener);
}

/** @param {string} scale */
export function shadeBy(scale) {
  document.documentElement.dataset.shading = Object.hasOwn(SCALES, scale) ? scale : "surprise";
  for (const listener of listeners) listener(document.documentElement.dataset.shading);
}

/**
 * @param {boolean} [hasSecondModel] whether its texts can be shaded by where two models disagree
 * @param {boolean} [hasOutcome] or by an outcome's probability
 */
export function legend(hasSecondModel = false, hasOutcome = false) {
  const lacking = [...(hasSecondModel ? [] : ONLY_IN_SCORES), !hasOutcome && "outcome"];
  const menu = select(
    "Shade by",
    Object.keys(SCALES).flatMap((name) => (lacking.includes(name) ? [] : [[name, name]])),
    "",
    shadeBy,
  );
  const ramp = el("span.ramp");
  const redraw = (/** @type {string} */ chosen) => {
    const scale = lacking.includes(chosen) ? "surprise" : chosen;
    const ends = SCALES[scale]?.ends;
    menu.value = scale;
    fill(ramp, ends && [ends[0], el("span.gradient"), ends[1]]);
  };
  onShading(redraw);
  redraw(document.documentElement.dataset.shading ?? "surprise");
  return el("span.legend", {}, el("label", {}, "Shade by ", menu), ramp);
}

/**
 * It carries all its levels, so that changing the scale is only a matter of CSS.
 * @param {Token} token
 * @param {string} text
 */
export function tokenSpan(token, text) {
  const levels = Object.entries(SCALES).flatMap(([name, scale]) =>
    scale ? [`--${name}:${Math.min(1, scale.level(token)).toFixed(2)}`] : [],
  );
  const marks = [
    token.picked && ".picked",
    token.cut && ".cut",
    token.risk && ".risk",
    token.back && ".rewound",
    text.startsWith("\n") && ".line-break",
  ];
  const span = el(
    `span.token${marks.filter(Boolean).join("")}`,
    { style: token.lp !== undefined && levels.join(";") },
    text,
  );
  tokens.set(span, token);
  return span;
}

/**
 * A sentence on what was drawn from a token's place on and taken back, in a list; none if nothing was.
 * @param {Token["back"]} back
 */
export function takenBack(back = []) {
  const texts = back.slice(0, 4).map(([, , text]) => `“${shortened(text.replaceAll("\n", "↵"), 40)}”`);
  return texts.length ? [`Taken back here: ${texts.join(", ")}${back[4] ? ` and ${back.length - 4} more` : ""}`] : [];
}

/** @param {Token} token */
export function summary({ id, lp, h, q = 0, g, kl, cut, risk, best, back, w }) {
  if (lp === undefined) return ["Nothing comes before it, so it has no probability."];
  // Python's scores keep no more than this.
  if (h === undefined) return [`${percent(Math.exp(lp))} likely · ${bits(lp).toFixed(1)} bits of surprise · id ${id}`];
  return [
    `${percent(Math.exp(lp))} likely · ${bits(lp).toFixed(1)} bits of surprise`,
    cut ? `Removed by ${stageTitles.of(cut)}` : `${percent(q)} after the knobs${risk ? ", depending on XTC" : ""}`,
    ...takenBack(back),
    ...(w === undefined ? [] : [`Watermark evidence ${w.toFixed(1)} nats, where chance gives 1`]),
    ...(g === undefined ? [] : [`The grammar took ${percent(g)} of the model's probability here`]),
    ...(kl === undefined ? [] : [`The two models disagree by ${bits(kl).toFixed(2)} bits here`]),
    best
      ? `Likeliest: ${visible({ label: best[0], text: "" })} at ${percent(Math.exp(best[1]))}`
      : "It was the likeliest token",
    `Entropy ${bits(h).toFixed(1)} bits · id ${id}`,
  ];
}

/** @param {Element | null | undefined} span */
export function hover(span) {
  const token = span && tokens.get(span);
  const box = token && span.getClientRects()[0];
  tooltip.hidden = !box;
  if (!box) return;
  fill(
    tooltip,
    el("b", {}, visible({ label: token.label, text: token.text })),
    [span.getAttribute("data-outcome"), ...summary(token)].map((line) => line && el("div", {}, line)),
  );
  const below = box.bottom + tooltip.offsetHeight + 12 < innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${below ? box.bottom + 6 : box.top - tooltip.offsetHeight - 6}px`;
}
