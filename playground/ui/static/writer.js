// Runs that grow a tree, and their display: the text, samples side by side, and the status line.

import { Messages, button, count, el, fill, progress } from "./dom.js";
import { Channel } from "./server.js";
import { TokenText } from "./text.js";
import { Tree } from "./tree.js";

export class Writer {
  tree = new Tree();
  current = null;
  busy = false;
  messages = new Messages();
  channel = new Channel();
  #onChange;
  #output = el(".output");
  #status = el("p.status");
  #texts = new Map(); // by node id

  constructor(onChange) {
    this.#onChange = onChange;
    this.element = el(".writer", {}, this.messages.element, this.#output, this.#status);
  }

  select(node) {
    this.current = node;
    this.#draw();
    this.#onChange();
  }

  /** Write on from the first `start` tokens of `parent`. `onStart` is called once the server has accepted. */
  async run({ parent, start, knobs, sample = 0, forced = [] }, onStart) {
    if (this.busy) return;
    const root = this.tree.root(parent);
    const written = this.tree.tokens(parent).slice(0, start).map((token) => token.id);
    const order = { model: root.model, prompt: root.prompt, knobs: { ...knobs, token_healing: root.healing }, written, forced, sample };
    let nodes = [];
    let began = 0;
    const handlers = {
      loading: (message) => fill(this.#status, progress(message)),
      notices: ({ notices }) => this.messages.show(notices),
      start: ({ seed, samples }) => {
        onStart();
        began = performance.now();
        const batch = this.tree.lastId + 1;
        nodes = Array.from({ length: samples }, (_, index) => this.tree.add({ parent: parent.id, start, batch, seed, sample: sample + index, knobs }));
        this.select(nodes[0]);
      },
      tokens: ({ sample, tokens }) => {
        nodes[sample].tokens.push(...tokens);
        nodes[0].seconds = (performance.now() - began) / 1000;
        this.#texts.get(nodes[sample].id)?.append(tokens);
        this.#drawStatus();
      },
      end: ({ samples, seconds }) => {
        nodes[0].seconds = seconds;
        samples.forEach(({ sample, ...end }, index) => {
          Object.assign(nodes[index], { sample, end });
          this.#texts.get(nodes[index].id)?.hideEnd(end.hidden);
        });
      },
    };
    this.messages.show();
    this.#setBusy(true);
    let reason = "error";
    try {
      await this.channel.follow("write", order, handlers);
      reason = "by you";
    } finally {
      for (const node of nodes) node.end ??= { reason, hidden: 0 };
      this.#setBusy(false);
      this.#drawStatus();
    }
  }

  #setBusy(busy) {
    this.busy = busy;
    this.element.setAttribute("aria-busy", busy);
    this.#onChange();
  }

  #draw() {
    const { tree, current } = this;
    this.#texts.clear();
    this.#drawStatus();
    if (!current) return fill(this.#output, el("p.empty", {}, "Press Generate, and the text appears here."));
    const [prompt, tokens, batch] = [tree.root(current).prompt, tree.tokens(current), tree.batch(current)];
    const text = (node, ...content) => this.#texts.set(node.id, new TokenText().show(...content, node.end?.hidden)).get(node.id).element;
    if (batch.length === 1) {
      fill(this.#output, text(current, prompt, tokens));
    } else {
      const card = (node, index) =>
        el(
          `.sample${node === current ? ".chosen" : ""}`,
          {},
          el("header", {}, `Sample ${index + 1}`, button(node === current ? "✓ Chosen" : "Choose", () => this.select(node), { "aria-pressed": String(node === current) })),
          text(node, "", node.tokens),
        );
      fill(this.#output, new TokenText().show(prompt, tokens.slice(0, current.start)).element, el(".samples", {}, batch.map(card)));
    }
    for (const box of this.#output.querySelectorAll(".token-text")) box.scrollTop = box.scrollHeight;
  }

  #drawStatus() {
    const node = this.current;
    if (!node?.batch) return fill(this.#status);
    const batch = this.tree.batch(node);
    const tokens = batch.reduce((sum, sample) => sum + sample.tokens.length, 0);
    const parts = [
      count(tokens, "token"),
      tokens && batch[0].seconds && `${(tokens / batch[0].seconds).toFixed(tokens / batch[0].seconds < 10 ? 1 : 0)} tokens/s`,
      `seed ${node.seed}`,
      node.end ? `stopped: ${node.end.reason}` : "writing…",
    ];
    fill(this.#status, parts.filter(Boolean).join(" · "));
  }
}
