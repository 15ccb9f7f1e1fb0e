// Everything written in a tab, as plain data. Nothing is ever overwritten: each run adds nodes.
//
// A root holds a prompt and a model. Any other node holds the tokens of one sample of one run,
// and `start`, the number of its parent's tokens (counted from the prompt) that it follows.

export class Tree {
  constructor(nodes = []) {
    this.nodes = new Map(nodes.map((node) => [node.id, node]));
    this.lastId = nodes.reduce((last, node) => Math.max(last, node.id), 0);
  }

  add(fields) {
    const node = { id: ++this.lastId, parent: null, start: 0, tokens: [], ...fields };
    this.nodes.set(node.id, node);
    return node;
  }

  /** Token ids mean something only with the same prompt, model and healing, so those make a root. */
  rootFor(prompt, model, healing) {
    const same = (node) => node.parent === null && node.prompt === prompt && node.model === model && node.healing === healing;
    return [...this.nodes.values()].find(same) ?? this.add({ prompt, model, healing });
  }

  parent(node) {
    return this.nodes.get(node.parent);
  }

  /** The nodes from the root down to this one. */
  lineage(node) {
    const line = [];
    for (; node; node = this.parent(node)) line.unshift(node);
    return line;
  }

  root(node) {
    return this.lineage(node)[0];
  }

  /** All tokens from the prompt to the end of this node. */
  tokens(node) {
    return this.lineage(node).reduce((tokens, part) => tokens.slice(0, part.start).concat(part.tokens), []);
  }

  /** The samples of the same run, this one among them. */
  batch(node) {
    return node.batch ? [...this.nodes.values()].filter((other) => other.batch === node.batch) : [node];
  }

  /** The whole text, without the stop string that ended it. */
  text(node) {
    const characters = [...this.tokens(node).map((token) => token.text).join("")];
    return this.root(node).prompt + characters.slice(0, characters.length - (node.end?.hidden ?? 0)).join("");
  }
}
