import assert from "node:assert/strict";
import { test } from "node:test";
import { drawsLike, grouped } from "../../playground/ui/static/forks/answers.js";
import { behind, reachOf } from "../../playground/ui/static/forks/record.js";
import { rootNode } from "../../playground/ui/static/store/records.js";
import { Tree } from "../../playground/ui/static/text/tree.js";
import { run } from "./support.js";

test("answers are grouped without case, punctuation and spacing, but numbers stay apart", () => {
  const { groups, entropy } = grouped([" Lyon", "Paris.", "paris", "“ＰＡＲＩＳ”!\n", "Paris", "lyon", "3.5", "3 5"]);
  assert.deepEqual(groups.flatMap(Object.values), ["Paris.", 4, "Lyon", 2, "3.5", 1, "3 5", 1]);
  assert.equal(entropy, 1.75);
  assert.equal(grouped(["-1", "1", "C#", "C", "?", "!"]).groups.length, 6);
});

test("a chat's retries count, each seed once, unless they were stopped or written under other knobs", () => {
  const runs = [
    run(2, 1, 0, "a"),
    run(3, 1, 0, "b", { seed: "2", knobs: { seed: "2" } }),
    run(4, 1, 0, "a"),
    run(5, 1, 0, "c", { seed: "3", knobs: { top_k: 1 } }),
    run(6, 1, 0, "d", { seed: "4", end: { reason: "by you", hidden: 0 } }),
    run(7, 1, 0, "e", { seed: "5", forced: 1 }),
  ];
  const draws = (root) => drawsLike(new Tree([root, ...runs]), runs[0]).map(({ tokens }) => tokens[0].text);
  assert.deepEqual(draws({ ...rootNode("", 1), turn: { system: "", messages: [] } }), ["a", "b"]);
  assert.deepEqual(draws(rootNode("", 1)), ["a"]);
});

test("the continuations behind a point include those that follow the text for a while", () => {
  const continuations = [0, 1, 0].map((place) => ({ place, text: "x", has_outcome: false }));
  const record = { tokens: [{ token: "a" }, { token: "b" }], follows: [0.5, 0.75], continuations };
  const { listed, stays, shared } = behind(record, 0);
  assert.deepEqual(
    [...listed.map((each) => each.shared + each.weight), shared + stays],
    ["0.25", "0.25", "a0.125", "ab0.375"],
  );
  assert.deepEqual(behind(record, 2).listed, []);
});

test("continuations of a text that ended by itself may go as far as its run could have", () => {
  assert.equal(reachOf(run(2, 1, 4, "abc"), 128), 7);
  assert.equal(reachOf(run(2, 1, 4, "abc", { end: { reason: "end of text" } }), 128), 132);
});
