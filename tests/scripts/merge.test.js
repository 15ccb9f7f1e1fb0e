import assert from "node:assert/strict";
import { test } from "node:test";
import { merge } from "../../playground/ui/static/store/merge.js";

const ITEM = { id: "a", kind: "text", name: "Old", updated: 1 };
const marked = (isEdit, ...keys) => new Map(keys.map((key) => [key, { isEdit }]));
const typed = (insert) => [{ type: "text", id: 1, insert }];

test("a part's author wins, and between copies the longer", () => {
  const taken = (ours, theirs, isEdit) =>
    merge({ item: ITEM, parts: typed(ours), marks: marked(isEdit, 1) }, { item: ITEM, parts: typed(theirs) }).parts;
  assert.deepEqual(taken("Ze", "Zebra", true), []);
  assert.deepEqual(taken("Ze", "Zebra", false), typed("Zebra"));
  assert.deepEqual(taken("Zebra", "Ze", false), []);
});

test("each side keeps the fields that it changed, and a given name outlasts one from the text", () => {
  const ours = { item: { ...ITEM, name: "Typed", deleted: true }, parts: [], marks: marked(true, "name", "deleted") };
  const theirs = { ...ITEM, name: "Given", named: true, updated: 2 };
  assert.deepEqual(merge(ours, { item: theirs, parts: [] }).item, { ...theirs, deleted: true });
});

test("a preset that both sides changed is kept twice", () => {
  const ours = { item: { ...ITEM, knobs: { top_k: 1 } }, parts: [], marks: marked(true, "knobs") };
  assert.equal(merge(ours, { item: { ...ITEM, knobs: { top_k: 2 } }, parts: [], isWhole: true }).verb, "fork");
});

test("an old browser's copy of what was erased goes no further than the trash", () => {
  const ours = { item: ITEM, parts: typed("Ze"), marks: marked(false, "*", 1) };
  assert.deepEqual(merge(ours, { item: null, parts: [] }), { verb: "resend", item: { ...ITEM, deleted: true } });
});

test("an erasure gives way to writing that it had not read, even if the item's date has not moved", () => {
  const ours = { parts: [], marks: new Map([["erased", { isEdit: true, updated: ITEM.updated }]]) };
  const verb = (parts, isWhole) => merge(ours, { item: ITEM, parts, isWhole }).verb;
  assert.deepEqual(
    [verb([], false), verb(typed("Ze"), false), verb(typed("Ze"), true)],
    ["ignore", "fetch", "replace"],
  );
});
