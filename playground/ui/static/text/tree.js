// Everything typed and written in one text. Nothing is overwritten: each edit and each run adds a node.

/** @import {Message, Node, RunNode, TextNode, Token} from "../store/records.js" */

/**
 * A stretch of text on screen: typed, or one token. `stale` says that the text before it was edited later.
 * @typedef {{text: string, token?: Token, run?: RunNode, place?: number, stale?: boolean}} Piece
 */

export class Tree {
  /** @type {Map<number, Node>} */
  nodes = new Map();
  lastId = 0;
  /** @type {{node: TextNode, pieces: Piece[]} | null} saves going through every edit for each keystroke */
  #memo = null;

  /** @param {Node[]} nodes */
  constructor(nodes = []) {
    this.add(nodes);
  }

  /**
   * Add nodes, or later states of ones that were still growing.
   * @param {Node[]} nodes
   */
  add(nodes) {
    for (const node of nodes) {
      if (this.#memo && node.id <= this.#memo.node.id) this.#memo = null;
      this.nodes.set(node.id, node);
      this.lastId = Math.max(this.lastId, node.id);
    }
  }

  /** @param {Node} node */
  parent(node) {
    return node.parent === null ? undefined : this.nodes.get(node.parent);
  }

  /**
   * The typed text that a node goes on from, and the runs after it, oldest first.
   * @param {Node} node
   */
  chain(node) {
    /** @type {RunNode[]} */
    const runs = [];
    let at = node;
    for (; at.type === "run"; at = /** @type {Node} */ (this.parent(at))) runs.push(at);
    return { typed: at, runs: runs.reverse() };
  }

  /**
   * The node that wrote the token at this place after the typed text; that text for place -1.
   * @param {Node} node
   * @param {number} place
   */
  owner(node, place) {
    const { typed, runs } = this.chain(node);
    return runs.findLast((run) => run.start <= place) ?? typed;
  }

  /**
   * All tokens from the typed text to the end of this node.
   * @param {Node} node
   */
  tokens(node) {
    /** @type {Token[]} */
    let tokens = [];
    for (const run of this.chain(node).runs) tokens = tokens.slice(0, run.start).concat(run.tokens);
    return tokens;
  }

  /**
   * The samples of the same run, this one among them.
   * @param {RunNode} run
   */
  batch(run) {
    return [...this.nodes.values()].filter((node) => node.type === "run").filter(({ batch }) => batch === run.batch);
  }

  /** @param {Node} node */
  prompt(node) {
    const { typed } = this.chain(node);
    return this.text(typed).slice(0, typed.here ? typed.from : undefined);
  }

  /**
   * The text as its writer last typed it, before any model went on.
   * @param {Node} node
   */
  lastTyped(node) {
    let { typed } = this.chain(node);
    while (typed.reread) ({ typed } = this.chain(/** @type {Node} */ (this.parent(typed))));
    return typed;
  }

  /**
   * What a node's tokens follow, as the server takes it.
   * @param {Node} node
   * @returns {{prompt: string, messages?: Message[], started?: number}}
   */
  context(node) {
    const messages = this.conversation(node).map(({ role, content }) => ({ role, content }));
    const started = node.type === "run" && node.started;
    return { prompt: this.prompt(node), ...(messages.length > 0 && { messages }), ...(started && { started }) };
  }

  /** @param {Node} node */
  root(node) {
    let at = node;
    for (let above = this.parent(at); above; above = this.parent(at)) at = above;
    return /** @type {TextNode} */ (at);
  }

  /**
   * The messages that a node answers, each with the node that holds it.
   * @param {Node} node
   */
  conversation(node) {
    /** @type {(Message & {node: Node})[]} */
    const messages = [];
    const last = this.root(node);
    for (let /** @type {TextNode | undefined} */ root = last; root?.turn; ) {
      const holder = root;
      /** @type {Node | undefined} */
      const answer = this.nodes.get(root.turn.after ?? -1);
      messages.unshift(...root.turn.messages.map((message) => ({ ...message, node: holder })));
      if (answer) messages.unshift({ role: "assistant", content: this.text(answer), node: answer });
      root = answer && this.root(answer);
    }
    return last.turn?.system ? [{ role: "system", content: last.turn.system, node: last }, ...messages] : messages;
  }

  /** @param {Node} node */
  text(node) {
    return textOf(this.pieces(node));
  }

  /**
   * @param {Node} node
   * @returns {Piece[]}
   */
  pieces(node) {
    /** @type {Node[]} */
    const lineage = [];
    /** @type {Node | undefined} */
    let at = node;
    for (; at && at !== this.#memo?.node; at = this.parent(at)) lineage.push(at);
    let pieces = at && this.#memo ? this.#memo.pieces : [];
    /** @type {RunNode[]} */
    let runs = [];
    const withRuns = () => {
      const typed = runs.length ? this.chain(runs[0]).typed : null;
      const written = piecesOfRuns(runs);
      return typed?.here ? replacedIn(pieces, typed.from, typed.from, written) : pieces.concat(written);
    };
    for (const step of lineage.reverse()) {
      if (step.type === "run") {
        runs.push(step);
        continue;
      }
      pieces = spliced(withRuns(), step);
      runs = [];
      if (step !== node) this.#memo = { node: step, pieces };
    }
    return withRuns();
  }
}

/** @param {{text: string}[]} pieces */
export function textOf(pieces) {
  return pieces.map(({ text }) => text).join("");
}

/**
 * What a chain of runs shows: no stop string at its end, but an end-of-text token that was written past.
 * @param {RunNode[]} runs
 */
export function piecesOfRuns(runs) {
  /** @type {Piece[]} */
  const pieces = [];
  for (const run of runs) {
    pieces.length = Math.min(pieces.length, run.start);
    for (const token of run.tokens) pieces.push({ text: token.text, token, run, place: pieces.length });
  }
  for (const piece of pieces.slice(0, -1)) if (piece.token?.end) piece.text += piece.token.label ?? "";
  const last = runs.at(-1);
  if (last?.end?.edited !== undefined) {
    const kept = pieces.slice(0, last.start + last.given);
    let rest = last.end.edited;
    for (const piece of pieces.slice(kept.length)) {
      if (!rest.startsWith(piece.text)) break;
      kept.push(piece);
      rest = rest.slice(piece.text.length);
    }
    return rest ? [...kept, { text: rest }] : kept;
  }
  return withoutEnd(pieces, last?.end?.hidden ?? 0);
}

/**
 * @param {Piece[]} pieces
 * @param {number} hidden characters, as Python counts them
 */
export function withoutEnd(pieces, hidden) {
  const shown = [...pieces];
  for (let place = shown.length - 1, left = hidden; left > 0 && place >= 0; place--) {
    const characters = [...shown[place].text];
    shown[place] = { ...shown[place], text: characters.slice(0, Math.max(0, characters.length - left)).join("") };
    left -= characters.length;
  }
  return shown;
}

/**
 * Tokens that an edit leaves whole keep their shading.
 * @param {Piece[]} pieces
 * @param {{base: number, from: number, to: number, insert: string}} edit
 */
export function spliced(pieces, { base, from, to, insert }) {
  return replacedIn(pieces, from, to, [{ text: insert }], base);
}

/**
 * @param {Piece[]} pieces
 * @param {number} from
 * @param {number} to
 * @param {Piece[]} added in place of those characters
 * @param {number} length how many characters of the pieces count
 */
export function replacedIn(pieces, from, to, added, length = Infinity) {
  /** @type {Piece[]} */
  const result = [];
  const push = (/** @type {Piece} */ piece) => {
    const last = result.at(-1);
    if (last && !last.token && !piece.token) result[result.length - 1] = { text: last.text + piece.text };
    else if (piece.text || piece.token) result.push(piece);
  };
  const copy = (/** @type {number} */ begin, /** @type {number} */ end, /** @type {boolean} */ stale) => {
    let offset = 0;
    for (const piece of pieces) {
      const next = offset + piece.text.length;
      if (offset >= end) break;
      if (offset >= begin && next <= end) push(stale && piece.token && !piece.stale ? { ...piece, stale } : piece);
      else if (next > begin) push({ text: piece.text.slice(Math.max(0, begin - offset), end - offset) });
      offset = next;
    }
  };
  copy(0, from, false);
  added.forEach(push);
  copy(to, length, true);
  return result;
}
