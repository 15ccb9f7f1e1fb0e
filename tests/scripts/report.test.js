import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import fc from "fast-check";
import { Flattened } from "../../playground/ui/static/report/flatten.js";
import { bundlesIn, encoded, FORMAT } from "../../playground/ui/static/report/format.js";
import { Refusal } from "../../playground/ui/static/shared/server.js";
import { rootNode } from "../../playground/ui/static/store/records.js";
import { Tree } from "../../playground/ui/static/text/tree.js";

const SAMPLE = readFileSync("tests/data/report-v1.html", "utf8");
const fileOf = (sections, secrets = []) =>
  `<script type="application/json" id="${FORMAT}">${encoded({ format: FORMAT, version: 1, id: "a", title: "", sections }, secrets)}</script>`;

const words = fc.constantFrom("a", " the", "</script>", "<!--", "国", "\n", "$&");
const action = fc.record({
  kind: fc.constantFrom("type", "write", "samples"),
  at: fc.nat(),
  cut: fc.nat(3),
  texts: fc.array(words, { minLength: 1, maxLength: 4 }),
});

test("a saved text is the one on screen, token for token, and the Library takes it back", () => {
  const property = fc.property(fc.array(action, { maxLength: 7 }), (actions) => {
    let node = rootNode("Once", 1);
    const tree = new Tree([node]);
    for (const { kind, at, cut, texts } of actions) {
      const [base, id] = [tree.text(node).length, tree.lastId + 1];
      const [from, start] = [at % (base + 1), at % (tree.tokens(node).length + 1)];
      const tokens = texts.map((text, place) => ({ id: 10 * id + place, text }));
      const run = { type: "run", parent: tree.owner(node, start - 1).id, start, batch: id, model: "m", knobs: {} };
      Object.assign(run, { seed: "1", sample: 0, given: 0, forced: 0, tokens, end: { reason: "length", hidden: cut } });
      if (kind === "samples") tree.add([{ ...run, id: id + 1 }]);
      const typed = { type: "text", id, parent: node.id, base, from, to: Math.min(base, from + cut), insert: texts[0] };
      node = kind === "type" ? typed : { ...run, id };
      tree.add([node]);
    }
    const { nodes, current, sources } = new Flattened(tree, node, tree.pieces(node));
    const copy = new Tree(bundlesIn(fileOf([{ view: "text", nodes, current }]), "a.html")[0].parts);
    const [shown, again] = [tree.pieces(node), copy.pieces(copy.nodes.get(current))];
    const tokensOf = (pieces) => pieces.flatMap(({ token, text }) => (token ? [[token.id, text]] : []));
    assert.equal(copy.text(copy.nodes.get(current)), tree.text(node));
    assert.deepEqual(tokensOf(again), tokensOf(shown));
    for (const { token, run, place } of again.filter(({ token }) => token)) {
      const source = sources.find(({ at }) => at === `${run.id}:${place}`);
      assert.equal(tree.tokens(source.run)[source.place].id, token.id);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("secret knobs and a model's folder stay out", () => {
  for (const model of ["/home/ann/runs/mine/", "C:\\Users\\ann\\mine", "~/ann/mine", "../ann/mine"]) {
    const variant = { model, label: `A: ${model}, Top-k 3`, knobs: { top_k: 3, a_key: "hunter2" } };
    const file = fileOf([{ variants: [variant], model: "EleutherAI/pythia-1b" }], ["a_key"]);
    assert.doesNotMatch(file, /ann|hunter2/);
    assert.match(file, /"A: mine, Top-k 3","knobs":\{"top_k":3\}.*EleutherAI\/pythia-1b/);
  }
});

test("a file that is cut, newer or foreign is refused with its cause, and no damage gives another error", () => {
  assert.equal(bundlesIn(SAMPLE, "a.html")[0].item.name, "A sample");
  assert.throws(() => bundlesIn(SAMPLE.slice(0, 9000), "a.html"), /cut short/);
  assert.throws(() => bundlesIn(SAMPLE.replace('"version": 1', '"version": 2'), "a.html"), /newer release/);
  assert.throws(() => bundlesIn("<html></html>", "a.html"), /is no report/);
  const field = fc.option(fc.jsonValue({ maxDepth: 2 }), { nil: undefined });
  const view = fc.constantFrom("text", "score", "study", "comparison", "inside", "lesson");
  const fields = Object.fromEntries(
    ["nodes", "story", "record", "prompt", "text", "scenes"].map((name) => [name, field]),
  );
  const property = fc.property(fc.oneof(fc.jsonValue(), fc.record({ view, ...fields })), (section) => {
    try {
      assert.equal(bundlesIn(fileOf([section]), "a.html").length > 0, true);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});
