// A text, a chat or a story, with its samples.

/** @import {Node, RunNode, Story} from "../../store/records.js" */
/** @import {Piece} from "../../text/tree.js" */
/** @import {Surroundings} from "../open.js" */
import { Forks } from "../../forks/forks.js";
import { el, fill } from "../../shared/dom.js";
import { Samples } from "../../text/samples.js";
import { legend } from "../../text/shading.js";
import { effectsOf, statusOf } from "../../text/status.js";
import { TokenText } from "../../text/token-text.js";
import { Tree } from "../../text/tree.js";
import { StoredWhy } from "../stored-why.js";

/** @type {Record<string, string>} */
const SPEAKERS = { system: "System", user: "User", assistant: "Model" };

/**
 * @param {{nodes: Node[], current: number, opened?: {at: string, view: string} | null, story?: Story, note?: string, forks?: any}} section
 * @param {Surroundings} surroundings
 */
export default function textView({ nodes, current, opened, story, note, forks: found }, surroundings) {
  const [tree, { panel }] = [new Tree(nodes), surroundings];
  let node = /** @type {Node} */ (tree.nodes.get(current));
  /** @type {Piece | undefined} */
  let selected;
  const [status, effects, notices] = [el("p.status"), el("p.effects"), el(".messages")];
  const tokenText = (/** @type {string} */ name) => {
    /** @type {TokenText} */
    const own = new TokenText(name, (index) => select(own.pieces[index]));
    texts.push(own);
    return own;
  };
  /** @type {TokenText[]} */
  const texts = [];
  const turns = tree.conversation(node).map(({ role, content, node: holder }) => {
    const own = holder.type === "run" ? tokenText("An earlier answer") : new TokenText(SPEAKERS[role] ?? role);
    own.draw(holder.type === "run" ? tree.pieces(holder) : [{ text: content }]);
    return [el("p.said-by", {}, SPEAKERS[role] ?? role), own.element];
  });
  const text = tokenText("Text");
  const tokens = () => texts.flatMap(({ pieces }) => pieces.filter(({ token }) => token));
  const isSelected = (/** @type {Piece} */ { run, place }) => run === selected?.run && place === selected?.place;
  const why = new StoredWhy(surroundings, (by) => select(tokens()[tokens().findIndex(isSelected) + by]));
  const writer = {
    surface: text,
    select: (/** @type {RunNode} */ run, /** @type {number} */ place) => select({ text: "", run, place }),
  };
  const forks = found && new Forks(/** @type {any} */ (writer), /** @type {any} */ ({}), panel);
  forks?.records.set(current, found);
  const samples = new Samples((run, offset = 0) => {
    node = run;
    draw();
    select({ text: "", run, place: run.start + offset });
  });

  /**
   * @param {Piece | undefined} piece
   * @param {string} [view]
   */
  function select(piece, view) {
    const { run, place = 0 } = piece ?? {};
    const token = run?.tokens[place - run.start];
    if (!run || !token) return;
    selected = piece;
    for (const own of texts) own.select(own.pieces.some(isSelected) ? own.pieces.findIndex(isSelected) : null);
    samples.mark({ run, place });
    forks?.mark({ run, place });
    describe(run);
    why.element.hidden = false;
    why.show(
      `${run.id}:${place}`,
      run.model,
      { run, place, token, beams: run.search ?? tree.batch(run)[0].search },
      view,
    );
  }

  /** @param {RunNode} run */
  function describe(run) {
    const batch = tree.batch(run);
    fill(status, `${statusOf(run, batch, "")} · ${panel.describe({ ...run.knobs, seed: undefined })}`);
    fill(effects, effectsOf(run, batch, panel));
    fill(
      notices,
      batch[0].notices?.map((notice) => el("p.notice", {}, notice)),
    );
  }

  function draw() {
    text.draw(tree.pieces(node));
    samples.draw(tree, node);
    forks?.draw(tree, node);
  }

  draw();
  why.element.hidden = true;
  if (forks && surroundings.index) forks.element.ariaLabel += ` (part ${surroundings.index + 1})`;
  if (node.type === "run") describe(node);
  const first = tokens().find(({ run, place }) => `${run?.id}:${place}` === opened?.at);
  if (opened !== null) select(first ?? text.pieces.find(({ run }) => run === node) ?? tokens().at(-1), opened?.view);
  forks?.mark(null); // it opens on its own point, as on the page
  return [
    note && el("p.hint", {}, note),
    el(".card.text.output", {}, turns, turns.length > 0 && el("p.said-by", {}, SPEAKERS.assistant), text.element),
    [
      samples.element,
      tokens().length > 0 && el(".under-text", {}, status, legend(false, Boolean(forks))),
      forks?.element,
      effects,
      notices,
      why.element,
    ],
    story && notesOf(story),
  ];
}

/** @param {Story} story */
function notesOf({ memory, note, entries }) {
  const all = [
    ["Memory", memory],
    ["Author's note", note],
    ...entries.map(({ keys, content }) => [`World info: ${keys.join(", ")}`, content]),
  ];
  const notes = all.flatMap(([name, text]) => (text ? [el("dt", {}, name), el("dd", {}, text)] : []));
  return notes.length > 0 && el("details.card.notes", {}, el("summary", {}, "Notes"), el("dl", {}, notes));
}
