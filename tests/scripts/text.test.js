import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { rootNode } from "../../playground/ui/static/store/records.js";
import { codeOf, replayOf } from "../../playground/ui/static/text/replay.js";
import { startedIn } from "../../playground/ui/static/text/started.js";
import { Tree } from "../../playground/ui/static/text/tree.js";
import { difference, joined } from "../../playground/ui/static/text/typing.js";
import { outline } from "../../playground/ui/static/write/outline.js";
import { applied, edit, fitted, prose, run } from "./support.js";

const ids = (text) => [...text].map((letter) => letter.codePointAt(0));

test("a difference turns one text into the other, and splits no character", () => {
  fc.assert(
    fc.property(prose, prose, fc.nat(12), (before, after, caret) => {
      const splice = difference(before, after, caret);
      assert.equal(applied(before, splice), after);
      assert.ok(splice.insert.isWellFormed() && before.slice(splice.to).isWellFormed());
    }),
  );
  assert.deepEqual(difference("helo", "hello", 3), { from: 2, to: 2, insert: "l" });
});

test("joined keystrokes do what they did apart, and never erase what they typed", () => {
  let joins = 0;
  fc.assert(
    fc.property(prose, edit, edit, (text, one, other) => {
      const first = fitted(text, one);
      const next = fitted(applied(text, first), other);
      const both = joined(first, next);
      if (!both) return;
      joins++;
      assert.equal(applied(text, both), applied(applied(text, first), next));
      assert.ok(both.insert.includes(first.insert));
    }),
    { numRuns: 3000 },
  );
  assert.ok(joins > 20);
});

test("every node of a tree keeps its text, and the outline leads to every run", () => {
  fc.assert(
    fc.property(prose, fc.array(fc.tuple(fc.nat(), fc.boolean(), edit), { maxLength: 12 }), (start, steps) => {
      const [tree, texts] = [new Tree([rootNode(start, 0)]), [start]];
      for (const [pick, isRun, change] of steps) {
        const [id, from] = [texts.length, tree.nodes.get(pick % texts.length)];
        const before = texts[from.id];
        if (isRun) {
          const kept = tree.tokens(from).slice(0, change[1]);
          tree.add([run(id, tree.owner(from, kept.length - 1).id, kept.length, change[2])]);
          texts.push(tree.prompt(from) + kept.map(({ text }) => text).join("") + change[2]);
        } else {
          tree.add([{ type: "text", id, parent: from.id, base: before.length, ...fitted(before, change) }]);
          texts.push(applied(before, fitted(before, change)));
        }
      }
      assert.deepEqual(
        [...tree.nodes.values()].map((node) => tree.text(node)),
        texts,
      );
      const listed = outline(tree, tree.nodes.get(0)).map(({ nodes }) => texts[nodes.at(-1).id]);
      for (const node of tree.nodes.values())
        if (node.type === "run") assert.ok(listed.some((text) => text.startsWith(texts[node.id])));
    }),
  );
});

test("an edit keeps the tokens around it, and marks those behind it", () => {
  const typed = { type: "text", id: 3, parent: 2, base: 5, from: 3, to: 4, insert: "X" };
  const tree = new Tree([rootNode("ab", 1), run(2, 1, 0, "cde"), typed]);
  const pieces = tree.pieces(typed).map(({ text, token, stale }) => [text, Boolean(token), Boolean(stale)]);
  assert.deepEqual(pieces, [
    ["ab", false, false],
    ["c", true, false],
    ["X", false, false],
    ["e", true, true],
  ]);
});

test("a replay spells out only what the seed would not give", () => {
  const nodes = [
    run(2, 1, 0, "abc"),
    run(3, 2, 3, "de"),
    run(4, 3, 5, "f", { knobs: { top_k: 2 } }),
    run(5, 2, 1, "XY", { forced: 1 }),
  ];
  const tree = new Tree([rootNode("p", 1), ...nodes]);
  const spelt = nodes
    .map((node) => replayOf(tree, node))
    .map(({ written, forced, most_tokens }) => [written, forced, most_tokens]);
  assert.deepEqual(spelt, [
    [[], [], 3],
    [[], [], 5],
    [ids("abcde"), [], 1],
    [ids("a"), ids("X"), 2],
  ]);
});

test("code for a run that stopped short of its minimum length spells it out", () => {
  const node = run(2, 1, 0, "ab", { knobs: { min_new_tokens: 9 } });
  const { knobs, forced } = codeOf(new Tree([rootNode("p", 1), node]), node);
  assert.deepEqual([knobs, forced], [{ seed: "1" }, ids("ab")]);
});

/** Each edit is `[from, to, insert]`, with any further fields. Returns the last node. */
function edited(tree, ...edits) {
  for (const [from, to, insert, more] of edits) {
    const [parent, base] = [tree.lastId, tree.text(tree.nodes.get(tree.lastId)).length];
    tree.add([{ type: "text", id: parent + 1, parent, base, from, to, insert, ...more }]);
  }
  return tree.nodes.get(tree.lastId);
}

test("a run at a place inside the text sees what precedes it, and keeps what follows", () => {
  const tree = new Tree([rootNode("ab", 1), run(2, 1, 0, "cd")]);
  edited(tree, [3, 3, "", { here: true, reread: true }]);
  tree.add([run(4, 3, 0, "XY"), run(5, 4, 1, "Z")]);
  const [first, branch] = [tree.nodes.get(4), tree.nodes.get(5)];
  assert.deepEqual([tree.text(first), tree.text(branch), tree.prompt(branch)], ["abcXYd", "abcXZd", "abc"]);
  assert.equal(tree.lastTyped(branch).id, 1);
  assert.equal(tree.text(edited(tree, [6, 6, "!"])), "abcXZd!");
});

test("a grammar goes on from its unfinished text, wherever that was edited", () => {
  const knobs = { regex: "x" };
  const after = (reason, ...edits) => {
    const tree = new Tree([rootNode("P: ", 1), run(2, 1, 0, "[1,2", { knobs, end: { reason, hidden: 0 } })]);
    const node = edited(tree, ...edits);
    assert.equal(startedIn(tree, node, { regex: "y" }), 0);
    return [...tree.text(node)].slice(-startedIn(tree, node, knobs) || Infinity).join("");
  };
  assert.equal(after("length", [7, 7, ",🤗"]), "[1,2,🤗");
  assert.equal(after("length", [0, 1, "Long"], [7, 8, "99"]), "[99,2");
  assert.equal(after("length", [3, 7, ""], [3, 3, "more prompt"]), "");
  assert.equal(after("length", [0, 7, "Another prompt"]), "");
  assert.equal(after("length", [7, 7, "!"], [8, 8, "", { restarts: true }]), "");
  assert.equal(after("end of text", [7, 7, " Next: "]), "");
  assert.equal(after("end of text", [6, 7, ""], [6, 6, "3"]), "[1,3");
});
