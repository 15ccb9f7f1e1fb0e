// The view of a search by beams or particles, a few steps at a time.

/** @import {Hypothesis, RunNode} from "../store/records.js" */
import { picture, saveButtons } from "../charts/chart.js";
import { button, el } from "../shared/dom.js";
import { hasParticles } from "../text/replay.js";
import { BEAMS, beamChart } from "./beams.js";
import { findingOf, PARTICLES } from "./particles.js";

/**
 * @param {RunNode} run
 * @param {Hypothesis[][]} search
 * @param {{room: number, firstStep: number, knobs: string, turnTo: (step: number) => void}} options `knobs` is in words
 */
export function searchView(run, search, { room, firstStep, knobs, turnTo }) {
  const width = Math.max(300, room);
  const [count, style] = [Math.floor(width / 115), hasParticles(run) ? PARTICLES : BEAMS];
  const first = Math.max(0, Math.min(firstStep, search.length - count));
  const chart = (/** @type {number} */ steps) =>
    beamChart(
      search,
      run.tokens.slice(run.given).map(({ id }) => id),
      {
        ...{ first, count: steps, style },
        subtitle: `${run.model} · ${knobs} · ✕ died, ∎ ended`,
      },
    );
  const page = (/** @type {string} */ name, /** @type {number} */ to, /** @type {boolean} */ isOn) =>
    button(name, () => turnTo(Math.max(0, to)), { "aria-disabled": String(!isOn) });
  const shown = chart(count);
  return el(
    ".beams",
    {},
    hasParticles(run) && el("p.finding", {}, findingOf(run, search)),
    picture(shown, width, shown.leastHeight ?? 0),
    el(
      "footer",
      {},
      [page("‹ Earlier", first - count, first > 0), page("Later ›", first + count, first + count < search.length)],
      el("span.hint", {}, style.legend),
      saveButtons("Beams", () => chart(Math.min(count, 5))),
    ),
  );
}
