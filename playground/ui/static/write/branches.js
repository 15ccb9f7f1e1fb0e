// Every state of this text, and the texts before it, to walk back and forth in.

/** @import {Database} from "../store/database.js" */
/** @import {Node} from "../store/records.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
import { button, el, fill, refill } from "../shared/dom.js";
import { count, shortened } from "../shared/format.js";
import { theShell } from "../shared/views.js";
import { isBeamSearch } from "../text/replay.js";
import { textOf } from "../text/tree.js";
import { outline } from "./outline.js";

const [DEEPEST, EARLIER_TEXTS] = [6, 8];

export class Branches {
  #summary = el("summary");
  #list = el(".branch-list");
  element = el("details.card.branches", { ontoggle: () => this.draw() }, this.#summary, this.#list);
  #database;
  #text;
  #actions;

  /**
   * @param {Database} database
   * @param {Manuscript} text
   * @param {{go: (node: Node) => unknown, open: (id: string) => unknown}} actions
   */
  constructor(database, text, actions) {
    this.#database = database;
    this.#text = text;
    this.#actions = actions;
    database.listen(({ items, erased }) => (items || erased) && this.draw());
  }

  draw() {
    const { tree, current, item } = this.#text;
    const runs = new Set([...tree.nodes.values()].flatMap((node) => (node.type === "run" ? [node.batch] : []))).size;
    const others = this.#database.list(item.kind).filter(({ id }) => id !== item.id);
    this.element.hidden = tree.nodes.size < 2 && !others.length;
    fill(this.#summary, `Branches and history${runs ? ` (${count(runs, "run")})` : ""}`);
    if (!this.element.open) return;
    const lines = outline(tree, current).map(({ nodes, depth }) => {
      const last = nodes[nodes.length - 1];
      const [kind, words] = describe(nodes);
      const attributes = { class: "branch", "aria-current": last.id === current.id && "true", "data-key": last.id };
      return el(
        "li",
        { style: `--depth:${Math.min(DEEPEST, depth)}` },
        button([el("small", {}, kind), shortened(words, 120)], () => this.#actions.go(last), attributes),
      );
    });
    const earlier = others.slice(0, EARLIER_TEXTS).map(({ id, name }) =>
      el(
        "li",
        {},
        button(name || "Untitled", () => this.#actions.open(id), { class: "branch", "data-key": id }),
      ),
    );
    const all = button(`All ${item.kind}s, in the Library`, async () => (await theShell()).library.open(), {
      class: "link",
    });
    refill(
      this.#list,
      el("ul", {}, lines),
      earlier.length > 0 && [el("h3", {}, `Other ${item.kind}s`), el("ul", {}, earlier), all],
    );
  }
}

/**
 * @param {Node[]} nodes
 * @returns {[string, string]}
 */
function describe(nodes) {
  const [first] = nodes;
  const words = nodes.map((node) => (node.type === "run" ? textOf(node.tokens) : node.insert)).join("");
  if (first.type === "run") {
    const whole = isBeamSearch(first) ? "beams" : `seed ${first.seed}`;
    return [
      first.tokens[0]?.picked ? `picked at ${first.start + 1}` : first.start ? `from ${first.start + 1}` : whole,
      words,
    ];
  }
  if (first.turn) return ["asked", `${first.turn.messages.at(-1)?.content ?? ""}${words && ` → ${words}`}`];
  if (first.parent === null) return ["start", words || "(empty)"];
  if (first.here) return ["write here", `after ${count(first.from, "character")}`];
  if (words) return ["typed", words];
  return first.to > first.from
    ? ["deleted", count(first.to - first.from, "character")]
    : ["read anew", "the same text, as a prompt"];
}
