import assert from "node:assert/strict";
import { test } from "node:test";
import { rootNode } from "../../playground/ui/static/store/records.js";
import { codeOf, replayOf } from "../../playground/ui/static/text/replay.js";
import { Tree } from "../../playground/ui/static/text/tree.js";
import { placesShown } from "../../playground/ui/static/why/beams.js";
import { findingOf, howOften } from "../../playground/ui/static/why/particles.js";
import { run } from "./support.js";

test("a probability is told in words, however small", () => {
  assert.deepEqual([0, Math.log(0.12), Math.log(1 / 4321), -1000].map(howOften), [
    "nearly always",
    "about 12% of the time",
    "about once in 4,300 tries",
    "about once in 10⁴³⁴ tries",
  ]);
});

test("the text keeps its row, however light its particle is", () => {
  const step = (chosen) => Array.from({ length: 9 }, (_, place) => ({ isChosen: place === chosen }));
  assert.deepEqual(placesShown(step(7), 3), [0, 1, 7]);
  assert.deepEqual(placesShown(step(1), 3), [0, 1, 2]);
  assert.equal(placesShown(step(-1), Infinity).length, 9);
});

test("without an estimate, the view opens with what happened", () => {
  const particle = (parent) => ({ parent, token: { id: 1, text: "a" }, score: 0, ended: false });
  const search = [[particle(0), particle(0)], [particle(1)]];
  const told = (reason, forced = 0) => findingOf({ knobs: { power: 2 }, end: { reason }, forced }, search);
  assert.match(told("length"), /to the power 2, after 1 rival had died in 2 steps/);
  assert.match(told("length", 2), /were given/);
  assert.match(told("every token is banned"), /No particle/);
});

test("a link spells out the particles' text, and code draws it again from the seed", () => {
  const node = run(2, 1, 0, "ab", { knobs: { particles: 4 }, end: { reason: "length", hidden: 0 } });
  const tree = new Tree([rootNode("p", 1), node]);
  assert.deepEqual(replayOf(tree, node).forced, [97, 98]);
  const { knobs, forced, most_tokens } = codeOf(tree, node);
  assert.deepEqual([knobs, forced, most_tokens], [{ particles: 4, seed: "1" }, [], undefined]);
});
