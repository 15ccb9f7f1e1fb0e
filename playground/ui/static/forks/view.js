// A record of forks on screen: its finding, its curve, and the continuations behind one point. It asks no server.

/** @import {Chart} from "../charts/chart.js" */
/** @import {Estimate, ForksRecord} from "./record.js" */
import { CHARACTER, label, picture, saveButtons } from "../charts/chart.js";
import { el, fill, refill, svg } from "../shared/dom.js";
import { count, percent, shortened, visible } from "../shared/format.js";
import { behind, estimatesOf } from "./record.js";

const [LEFT, RIGHT, HEIGHT] = [38, 8, 150];
const MOST_LISTED = 64;

const inLine = (/** @type {string} */ text) => text.replaceAll("\n", "↵");

/** @param {Estimate} estimate */
export function inWords({ probability, low, high }) {
  const rounded = (/** @type {number} */ share) => `${Math.round(100 * share)}%`;
  return high - low < 1e-9 ? percent(probability) : `${rounded(probability)} (${rounded(low)} to ${rounded(high)})`;
}

/**
 * @param {ForksRecord} record
 * @param {number} place
 */
function nameOf({ tokens }, place) {
  const text = tokens[place - 1]?.token;
  return place ? `After token ${place}${text ? `, “${visible({ label: text, text })}”` : ""}` : "Before the text";
}

/** @param {ForksRecord} record */
function caption({ model, length, continuations, seed, isFinished }) {
  const made = `${count(continuations.length, "continuation")}${isFinished ? "" : " so far"}`;
  return `${model} with the run's knobs · ${made}, up to token ${length} · seed ${seed} · the band is a 95% interval`;
}

/**
 * @param {ForksRecord} record
 * @param {number | null} marked a place
 * @returns {Chart}
 */
export function curveOf(record, marked) {
  const points = estimatesOf(record);
  return {
    title: `The chance of “${shortened(record.outcome, 40)}”`,
    subtitle: `${record.finding} ${caption(record)}`,
    spoken: record.finding,
    draw(palette, width, height) {
      const [floor, pitch] = [height - 22, (width - LEFT - RIGHT) / (points.length - 1)];
      const across = (/** @type {number} */ place) => LEFT + place * pitch;
      const up = (/** @type {number} */ share) => floor - share * (floor - 8);
      const line = (/** @type {keyof Estimate} */ key) => points.map((point, at) => `${across(at)},${up(point[key])}`);
      const grid = [0, 0.5, 1].map((share) => [
        svg("line", { x1: LEFT, x2: width - RIGHT, y1: up(share), y2: up(share), stroke: palette.grid }),
        label(LEFT - 5, up(share) + 4, percent(share), palette.muted, "end"),
      ]);
      /** @type {number[][]} */
      const taken = [];
      // Tokens stand under their points where there is room, the marked and the decisive one first.
      const ticks = [marked ?? 0, (record.decisive ?? -1) + 1, ...points.keys()].map((place, turn) => {
        const text = shortened(record.tokens[place - 1]?.token.trim() ?? "", 14);
        const half = (CHARACTER * text.length) / 2 + 4;
        const x = Math.min(across(place), width - half + 4);
        if (!text || taken.some(([other, its]) => Math.abs(other - x) < half + its)) return null;
        if (turn > 1 && text.length < 2 && pitch < 15) return null; // letters with gaps would mislead
        taken.push([x, half]);
        return label(x, floor + 16, text, turn > 1 ? palette.muted : palette.text, "middle", {
          "font-weight": turn < 2 && 700,
        });
      });
      const [colour, x] = [palette.series[2], across(marked ?? 0)];
      return [
        grid,
        svg("polygon", { points: [...line("high"), ...line("low").reverse()].join(" "), fill: colour, opacity: 0.2 }),
        svg("polyline", { points: line("probability").join(" "), fill: "none", stroke: colour, "stroke-width": 2 }),
        marked !== null && [
          svg("line", { x1: x, x2: x, y1: up(0), y2: up(1), stroke: palette.accent, "stroke-dasharray": "3 3" }),
          svg("circle", { cx: x, cy: up(points[marked].probability), r: 4, fill: palette.accent }),
        ],
        ticks,
      ];
    },
  };
}

export class ForksView {
  element = el(".found", { hidden: true });
  /** @type {ForksRecord | undefined} */
  #record;
  /** @type {number | null} */
  #chosen = null;
  #onChoose;
  #finding = el("p.finding");
  #curve = el(".forks-curve", { tabindex: 0, role: "slider", "aria-label": "Point of the text", "aria-valuemin": 0 });
  #footer = el("footer");
  #point = el("p.detail");
  #list = el("ul.continuations", { tabindex: 0, "aria-label": "Continuations" });
  #notices = el(".messages");

  /** @param {(place: number) => void} [onChoose] */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    const curve = this.#curve;
    fill(this.element, this.#finding, curve, this.#footer, this.#point, this.#list, this.#notices);
    new ResizeObserver(() => requestAnimationFrame(() => this.#drawCurve())).observe(curve);
    curve.addEventListener("click", ({ clientX }) => {
      const { left, width } = curve.getBoundingClientRect();
      this.#choose(((clientX - left - LEFT) / (width - LEFT - RIGHT)) * (this.#record?.tokens.length ?? 0));
    });
    curve.addEventListener("keydown", (event) => {
      const now = this.#place;
      const place = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: Infinity }[event.key];
      if (place === undefined || event.altKey) return;
      event.preventDefault();
      this.#choose(place);
    });
  }

  /** @param {ForksRecord | undefined} record */
  show(record) {
    if (record === this.#record) return;
    this.#record = record;
    this.element.hidden = !record;
    if (!record) return;
    fill(this.#finding, record.isFinished ? "" : "So far: ", record.finding);
    refill(
      this.#footer,
      el("span.hint", {}, caption(record)),
      saveButtons("Outcome", () => curveOf(record, null)),
    );
    fill(
      this.#notices,
      record.notices.map((notice) => el("p.notice", {}, notice)),
    );
    this.#drawPoint();
  }

  /** @param {number | null} place by default, the one before the decisive token, where the text could still turn */
  mark(place) {
    if (place === this.#chosen) return;
    this.#chosen = place;
    this.#list.scrollTop = 0;
    this.#drawPoint();
  }

  get #place() {
    return Math.min(this.#chosen ?? this.#record?.decisive ?? 0, this.#record?.tokens.length ?? 0);
  }

  /** @param {number} near */
  #choose(near) {
    this.mark(Math.max(0, Math.min(this.#record?.tokens.length ?? 0, Math.round(near))));
    this.#onChoose?.(this.#place);
  }

  #drawCurve() {
    const width = this.#curve.clientWidth;
    if (this.#record && width) fill(this.#curve, picture(curveOf(this.#record, this.#place), width, HEIGHT));
  }

  #drawPoint() {
    const [record, place] = [this.#record, this.#place];
    if (!record) return;
    const { listed, stays, shared } = behind(record, place);
    const estimates = estimatesOf(record);
    const said = `${nameOf(record, place)}: ${inWords(estimates[place])}.`;
    const itself = {
      shared,
      text: "",
      weight: stays,
      has_outcome: estimates[record.follows.length]?.probability === 1,
    };
    const all = shared && stays >= 0.005 ? [itself, ...listed] : listed;
    const shown = all.filter(({ weight }) => weight >= 0.005).slice(0, MOST_LISTED);
    const rest = all.length > shown.length ? `, and ${(all.length - shown.length).toLocaleString("en")} more` : "";
    fill(
      this.#point,
      el("b", {}, said),
      shown.length ? ` These continuations make that figure, each with its weight${rest}.` : "",
      place >= record.follows.length && " The text itself has settled it by here.",
    );
    fill(
      this.#list,
      shown
        .toSorted((one, other) => other.weight - one.weight)
        .map(({ shared, text, weight, has_outcome }) =>
          el(
            has_outcome ? "li.hit" : "li",
            {},
            el("small", {}, `${has_outcome ? "✓ yes" : "✕ no"} · ${percent(weight)}`),
            el("span", {}, el("u", { title: "As in the text" }, inLine(shared)), shared || text ? inLine(text) : "∎"),
          ),
        ),
    );
    this.#list.hidden = !shown.length;
    const curve = this.#curve;
    [curve.ariaValueMax, curve.ariaValueNow, curve.ariaValueText] = [`${record.tokens.length}`, `${place}`, said];
    this.#drawCurve();
  }
}
