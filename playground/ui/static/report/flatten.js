// A text as it stands on screen, as nodes of its own. Its other branches, and all that was deleted, stay behind.

/** @import {Node, RunNode, TextNode, Turn} from "../store/records.js" */
/** @import {Piece, Tree} from "../text/tree.js" */
import { rootNode } from "../store/records.js";

/** @typedef {{at: string, run: RunNode, place: number}} Source where a token of the copy was in the original */

export class Flattened {
  /** @type {Node[]} */
  nodes = [];
  /** @type {Source[]} the shown text's first */
  sources = [];
  /** The id of the copy's node that is shown. */
  current = 0;

  /**
   * @param {Tree} tree
   * @param {Node | null} node whose conversation and samples come along
   * @param {Piece[]} pieces
   */
  constructor(tree, node, pieces) {
    const conversation = node ? tree.conversation(node) : [];
    const system = (node && tree.root(node).turn?.system) ?? "";
    /** @type {Turn | undefined} */
    let turn = node && tree.root(node).turn ? { system, messages: [] } : undefined;
    for (const { role, content, node: holder } of conversation.slice(system ? 1 : 0)) {
      if (holder.type === "text" || !turn) turn?.messages.push({ role, content });
      else turn = { system, messages: [], after: this.#copy(tree, null, tree.pieces(holder), turn) };
    }
    const earlier = this.sources.splice(0);
    this.current = this.#copy(tree, node, pieces, turn);
    this.sources = this.sources.concat(earlier);
  }

  /**
   * Returns the id of the node that shows all of the pieces.
   * @param {Tree} tree
   * @param {Node | null} shown
   * @param {Piece[]} pieces
   * @param {Turn | undefined} turn
   */
  #copy(tree, shown, pieces, turn) {
    /** @type {Node} */
    let last = this.#add({ ...rootNode("", 0), ...(turn && { turn }) });
    let length = 0;
    for (const [index, { text, token, run, place = 0 }] of pieces.entries()) {
      const before = pieces[index - 1];
      const goesOn = Boolean(before?.token) && before.place === place - 1;
      if (last.type === "run" && !(token && goesOn))
        last = this.#add({ ...rootNode("", 0), parent: last.id, base: length, from: length, to: length });
      length += text.length;
      if (!token || !run) {
        if (last.type === "text") last.insert += text;
        continue;
      }
      if (last.type === "text" || before.run !== run) last = this.#begin(tree, run, last, run === shown);
      this.sources.push({ at: `${last.id}:${last.start + last.tokens.length}`, run, place });
      last.tokens.push(token.end ? token : { ...token, text });
    }
    return last.id;
  }

  /**
   * A copy of a run, as yet without tokens.
   * @param {Tree} tree
   * @param {RunNode} run
   * @param {Node} parent
   * @param {boolean} withSamples
   * @returns {RunNode}
   */
  #begin(tree, run, parent, withSamples) {
    const [batch, start] = [this.nodes.length + 1, parent.type === "run" ? parent.start + parent.tokens.length : 0];
    const samples = withSamples ? tree.batch(run) : [run];
    const copies = samples.map((sample) => {
      const { notes: _, ...end } = sample.end ?? { reason: "unfinished", hidden: 0 };
      /** @type {RunNode} */
      const copy = { ...sample, parent: parent.id, start, batch, given: 0, forced: 0, end };
      if (sample.id === run.id)
        return this.#add({ ...copy, tokens: [], end: { ...end, hidden: 0, edited: undefined } });
      const { id } = this.#add(copy);
      for (const offset of sample.tokens.keys())
        this.sources.push({ at: `${id}:${start + offset}`, run: sample, place: sample.start + offset });
      return copy;
    });
    return copies[samples.findIndex(({ id }) => id === run.id)];
  }

  /**
   * @template {TextNode | RunNode} N
   * @param {N} node
   */
  #add(node) {
    node.id = this.nodes.push(node);
    return node;
  }
}
