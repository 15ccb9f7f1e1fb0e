import assert from "node:assert/strict";
import test from "node:test";
import { arrival, readable, rolesOf, rowsOf, share, suggestion } from "../../playground/ui/static/causes/reading.js";

const wordsOf = (text) => text.split(/(?= )/);

test("the suggested change gives a like rival's last place to the token", () => {
  const words = wordsOf("When Mary and John went to the store John gave it to");
  const { text } = suggestion(words, " Mary", [" Mary", " them", " the", " John"]);
  assert.equal(text, "When Mary and John went to the store Mary gave it to");
  assert.equal(suggestion(words, " store", [" Tom", " shop"]).text, words.join("").replace("store", "shop"));
  assert.equal(suggestion(words, " Tom", [" John"]), null);
  assert.equal(suggestion(words, " Mary", [" them"]), null);
});

test("a head's role comes from a clear score, or else from its edges", () => {
  const edges = [
    ["head 5.5", "head 8.6 v", 0.2],
    ["head 8.6", "head 9.9 q", 0.1],
    ["head 8.6", "logits", 0.1],
    ["head 9.9", "logits", 0.3],
    ["head 9.9", "head 10.7 q", -0.2],
    ["head 10.7", "logits", -0.1],
    ["head 4.3", "mlp 10", 0.1],
  ];
  const roles = rolesOf(edges, { "head 5.5": [0.9, 0, 0], "head 9.9": [0.5, 0, 0], "head 4.3": [0, 0.2, 0] });
  assert.deepEqual(Object.fromEntries([...roles].map(([head, { role }]) => [head, role])), {
    ...{ "head 5.5": "induction", "head 8.6": "directs", "head 9.9": "for", "head 10.7": "against" },
  });
  assert.deepEqual(
    rowsOf(edges).map(({ nodes }) => nodes.join("+")),
    ["embedding", "head 4.3", "head 5.5", "head 8.6", "head 9.9", "head 10.7+mlp 10", "logits"],
  );
});

test("the first circuit is the smallest that does most of the job, and never a large one", () => {
  const first = (...shares) =>
    readable(shares.map((faithfulness, at) => ({ edges: Array([10, 25, 35, 300][at]), faithfulness })));
  assert.deepEqual([first(0.1, 0.7, 0.8, 1), first(0, 0, 0.1, 1), first(0, 0, 0, 0), first(1)], [1, 2, 2, 0]);
});

test("the difference arrives after the layer before the input that holds it", () => {
  assert.deepEqual([arrival([[0, 0.4, 0.9, 1]]), arrival([[1, 1]])], [1, -1]);
  assert.deepEqual([-0.214, -0.001, 1.06].map(share), ["−21%", "0%", "106%"]);
});
