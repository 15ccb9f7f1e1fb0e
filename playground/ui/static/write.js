// The Write tab's buttons.

import { fill } from "./dom.js";
import { knobValues } from "./panel.js";
import { chosenModel } from "./picker.js";
import { Writer } from "./writer.js";

export default function write(view) {
  const writer = new Writer(refreshButtons);
  const { tree, messages } = writer;
  const undoable = []; // the nodes that were on screen before, null for none
  fill(view.root, writer.element);
  writer.select(null);

  function refreshButtons() {
    const idle = !writer.busy;
    const hasText = idle && Boolean(writer.current);
    const enabled = { Generate: idle, Stop: !idle, Continue: hasText, Retry: hasText, Edit: hasText, Undo: idle && undoable.length > 0 };
    view.update(Object.fromEntries(Object.entries(enabled).map(([name, interactive]) => [name, { interactive }])));
  }

  async function gather() {
    const [{ prompt }, model, knobs] = await Promise.all([view.read(), chosenModel(), knobValues()]);
    return { prompt, model, knobs };
  }

  function run(options) {
    return writer.run(options, () => {
      undoable.push(writer.current);
      view.update({ prompt: { value: tree.root(options.parent).prompt } });
    });
  }

  function startFrom(prompt, { model, knobs }) {
    return run({ parent: tree.rootFor(prompt, model, Boolean(knobs.token_healing)), start: 0, knobs });
  }

  /** Write on after the first `start` tokens on screen, unless the prompt was edited or the model changed. */
  async function goOn(start, sameLuck) {
    const [page, node] = [await gather(), writer.current];
    const root = tree.root(node);
    if (page.prompt !== root.prompt || start === 0) return startFrom(page.prompt, page);
    if (page.model !== root.model) return startFrom(tree.text(sameLuck ? node : { parent: node.id, start, tokens: [] }), page);
    const luck = sameLuck ? { knobs: { seed: node.seed, ...page.knobs }, sample: node.sample } : { knobs: page.knobs };
    return run({ parent: sameLuck ? node : tree.parent(node), start, ...luck });
  }

  const actions = {
    Stop: () => writer.channel.stop(),
    async Generate() {
      const page = await gather();
      await startFrom(page.prompt, page);
    },
    Continue: () => goOn(tree.tokens(writer.current).length, true),
    async Retry() {
      const before = writer.current;
      await goOn(before.start, false);
      if (writer.current !== before && writer.current.seed === before.seed && tree.text(writer.current) === tree.text(before)) {
        messages.show(["The same seed and settings give the same text; clear the seed for a different try."]);
      }
    },
    async Edit() {
      const node = writer.current;
      const { prompt } = await view.read();
      // If the prompt was changed after this text was written, the change is kept.
      const text = prompt + tree.text(node).slice(tree.root(node).prompt.length);
      undoable.push(node);
      view.update({ prompt: { value: text } });
      writer.select(tree.rootFor(text, tree.root(node).model, false));
      document.querySelector("#prompt textarea").focus();
    },
    Undo() {
      const [left, node] = [writer.current, undoable.pop()];
      if (node && tree.root(node) !== tree.root(left)) view.update({ prompt: { value: tree.root(node).prompt } });
      messages.show();
      writer.select(node);
    },
  };
  return Object.fromEntries(Object.entries(actions).map(([name, action]) => [name, messages.guard(action)]));
}
