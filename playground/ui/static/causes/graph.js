// A circuit as a graph: the text at the top, the answer at the bottom, and a row for each layer between them.

/** @import {Chart} from "../charts/chart.js" */
/** @import {Edge, Role, Roles} from "./reading.js" */
import { label } from "../charts/chart.js";
import { titled } from "../inside/findings.js";
import { svg } from "../shared/dom.js";
import { shortened } from "../shared/format.js";
import { nodeOf, rowsOf } from "./reading.js";

const [LEFT, PITCH, NODE, WIDE, NARROW, KEY] = [26, 50, 28, 88, 42, 34];
const STAGGER = [-0.3, 0.3, 0]; // of a slot, so that an edge seldom passes behind a node that it does not meet
/** @type {Record<Role, string[]>} */
const TAGS = {
  ...{ induction: ["induction", "ind"], previous: ["previous", "prev"], duplicate: ["duplicate", "dup"] },
  ...{ directs: ["directs heads", "directs"], for: ["answers", "for"], against: ["opposes", "against"] },
};

/**
 * @param {{title: string, subtitle: string, from: string, to: string}} names the last two are for the two ends
 * @param {Edge[]} edges
 * @param {Roles} roles
 * @param {{chosen: string | null, off: string[]}} marks
 * @returns {Chart & {leastHeight: number, leastWidth: number, mostWidth: number}}
 */
export function circuitGraph({ title, subtitle, from, to }, edges, roles, { chosen, off }) {
  const rows = rowsOf(edges);
  /** @type {Map<string, Edge>} a head's query, key and value share a line */
  const lines = new Map();
  for (const [source, target, score] of edges) {
    const key = `${source}>${nodeOf(target)}`;
    lines.set(key, [source, nodeOf(target), score + (lines.get(key)?.[2] ?? 0)]);
  }
  const leastHeight = PITCH * (rows.length - 1) + NODE + 4 + KEY;
  const leastWidth = Math.max(300, LEFT + (NARROW + 3) * Math.max(...rows.map(({ nodes }) => nodes.length)));
  return {
    ...{ title, subtitle, spoken: title, leastHeight, leastWidth, mostWidth: 640 },
    draw(palette, width) {
      const places = new Map(
        rows.flatMap(({ layer, nodes }, row) => {
          const slot = (width - LEFT) / nodes.length;
          const size = layer === null ? 210 : Math.min(slot - 3, slot >= WIDE ? WIDE : NARROW + 8);
          const spare = (slot - size) / 2 - 2;
          const shift = layer === null ? 0 : Math.max(-spare, Math.min(spare, STAGGER[row % 3] * slot));
          const y = 2 + NODE / 2 + PITCH * row;
          return nodes.map((name, at) => [name, { x: LEFT + (at + 0.5) * slot + shift, y, size }]);
        }),
      );
      const strokeOf = (/** @type {number} */ score) => ({
        ...{ fill: "none", stroke: palette.series[score < 0 ? 1 : 0], "stroke-dasharray": score < 0 && "5 3" },
        "stroke-width": Math.min(6, 0.4 + 14 * Math.abs(score)).toFixed(1),
      });
      const paths = [...lines.values()].map(([source, target, score]) => {
        const [one, other] = [places.get(source), places.get(target)];
        if (!one || !other) return null;
        const start = one.y + NODE / 2;
        const end = other.y + (one.y === other.y ? NODE / 2 : -NODE / 2);
        const [out, into] = one.y === other.y ? [start + 14, end + 14] : Array(2).fill((start + end) / 2);
        const isLit = source === chosen || target === chosen;
        const opacity = isLit ? 0.95 : chosen && places.has(chosen) ? 0.15 : lines.size > 60 ? 0.3 : 0.55;
        const d = `M${one.x} ${start}C${one.x} ${out} ${other.x} ${into} ${other.x} ${end}`;
        return svg("path", { d, ...strokeOf(score), "stroke-opacity": opacity });
      });
      const nodes = [...places].map(([name, { x, y, size }]) => {
        const [own, isOff, isWide] = [roles.get(name), off.includes(name), size >= WIDE - 3];
        const end = { embedding: from, logits: to }[name];
        const tags = own ? [[TAGS[own.role][0], own.score?.toFixed(2)].join(" ").trim(), TAGS[own.role][1]] : ["", ""];
        const tag = isOff ? "✕ off" : tags[Number(!isWide)];
        const text = end ? shortened(end, 32) : isWide ? titled(name) : titled(name).replace("head ", "");
        const spoken = [titled(name), tags[0], isOff && "switched off"].filter(Boolean).join(", ");
        return svg(
          "g",
          end ? {} : { "data-key": name, "aria-label": spoken },
          svg("rect", {
            ...{ x: x - size / 2, y: y - NODE / 2, width: size, height: NODE, rx: name.startsWith("head") ? 12 : 4 },
            ...{ fill: palette.paper, stroke: name === chosen ? palette.text : palette.raw },
            "stroke-width": name === chosen ? 2.5 : 1,
          }),
          label(x, y + (tag ? -1.5 : 4), text, palette.text, "middle", { "font-weight": 650 }),
          tag && label(x, y + 9.5, tag, palette.muted, "middle", { "font-size": 9.5 }),
        );
      });
      const floor = leastHeight - KEY;
      const key = ["carries the gap", "works against it"].map((words, at) => [
        svg("path", { d: `M${130 * at} ${floor + 12}h20`, ...strokeOf(at ? -0.12 : 0.12) }),
        label(130 * at + 25, floor + 16, words, palette.muted),
      ]);
      const layers = rows.map(({ layer }, row) =>
        label(0, PITCH * row + NODE / 2 + 6, row ? String(layer ?? "") : "Layer", palette.muted),
      );
      return [layers, paths, nodes, key, label(0, floor + 30, "A line's width is an estimate.", palette.muted)];
    },
  };
}
