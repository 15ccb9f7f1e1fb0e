// The parts of the page that a lesson can point at, and make claims about. It needs no server.

import { el } from "../shared/dom.js";

/** By the names of `ui/lessons/records.py`: what an author calls each, and its selector. */
export const PARTS = {
  text: ["The text", ".surface:has(.token), #write .surface, .output"],
  status: ["The lines under the text", ".effects"],
  candidates: ["The candidates", ".candidates"],
  distribution: ["The distribution", ".distribution"],
  beams: ["The beams", ".beams"],
  inside: ["The heads and MLPs", ".inside .verdict, .inside > :is(.parts, .attention)"],
  attention: ["The attention", ".inside .attention"],
  lens: ["The layers' guesses", ".inside .lens"],
  "what-if": ["What if", ".what-if .results > :is(.finding, .parts)"],
  circuit: ["The circuit", ".circuit > .finding, .circuit :is(.size, .graph .scroller)"],
  forks: ["The forks", ".forks :is(.finding, .forks-curve, .detail)"],
  training: ["Watch it learn", ".training :is(.place, .written, .loss)"],
  plots: ["The plots", ".plots, .study"],
  cells: ["The cells", ".comparison > .samples"],
  figures: ["The score's figures", ".figures, .result > .effects"],
};
/** @typedef {keyof typeof PARTS} Part */

// A rule, and not a class, so that it outlasts the redrawing of its part.
const marker = el("style");

/** @param {Part} part */
export function onScreen(part) {
  const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(PARTS[part][1])]);
  return all.filter((element) => element.checkVisibility());
}

/**
 * Outline a part and scroll to it, or outline none.
 * @param {Part | null} part
 */
export function pointAt(part) {
  marker.textContent =
    part &&
    `.view :is(${PARTS[part][1]}) { outline: 2px solid var(--series-1); outline-offset: 3px; border-radius: 6px; }`;
  document.head.append(marker);
  if (!part) return;
  if (!onScreen(part).length) {
    const openers = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(`.why .for-${part}`)]);
    openers.find((opener) => opener.checkVisibility())?.click();
  }
  const boxes = onScreen(part).map((element) => element.getBoundingClientRect());
  if (!boxes.length) return;
  const [top, bottom] = [Math.min(...boxes.map((box) => box.top)), Math.max(...boxes.map((box) => box.bottom))];
  const card = document.querySelector(".lesson");
  const floor = card && getComputedStyle(card).position === "fixed" ? card.getBoundingClientRect().top : innerHeight;
  // As little as shows all of it, so that the text above stays in view where it can.
  scrollTo(0, scrollY + Math.min(top - 8, bottom + 8 - floor));
}

/**
 * The claims that the page does not bear out. White space does not count.
 * @param {Partial<Record<Part, string[]>>} claims
 */
export function unmet(claims) {
  const bare = (/** @type {string} */ text) => text.replace(/\s/g, "");
  const wordsOf = (/** @type {HTMLElement} */ element) => [
    element.textContent,
    ...[...element.querySelectorAll("svg[aria-label]")].map((chart) => chart.ariaLabel),
    ...[...element.querySelectorAll(".as-tokens .token")].flatMap((token) =>
      ["data-label", "data-facts"].map((name) => token.getAttribute(name)),
    ),
  ];
  return Object.entries(claims).flatMap(([part, expected]) => {
    // Also a part that a narrow screen has folded away.
    const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(PARTS[/** @type {Part} */ (part)][1])]);
    const inFront = all.filter((element) => (element.closest(".why") ?? element).checkVisibility());
    const shown = bare(inFront.flatMap(wordsOf).join(""));
    return expected.filter((words) => !shown.includes(bare(words)));
  });
}
