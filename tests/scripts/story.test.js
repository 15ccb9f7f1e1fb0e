import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { splitKeys } from "../../playground/ui/static/story/keys.js";
import { lineFeedEdits } from "../../playground/ui/static/story/line-feeds.js";
import { StoryLog } from "../../playground/ui/static/story/story-log.js";
import { crossed, placeAfter, withEdits } from "../../playground/ui/static/text/merging.js";
import { applied, BLANK, edit, fitted, prose } from "./support.js";

function opened(...turns) {
  const log = new StoryLog([
    { type: "change", id: 1, story: { ...BLANK, prompt: turns[0] ?? "", actions: turns.slice(1) } },
  ]);
  const change = (fields) => log.add({ type: "change", id: log.version + 1, ...fields });
  const type = (from, insert, to = from) => change({ turns: log.typed({ from, to, insert }) });
  return { log, change, type };
}

test("edits give the edited text, Undo and Redo retrace them, and any order of arrival gives one story", () => {
  fc.assert(
    fc.property(
      fc.array(prose, { maxLength: 5 }),
      fc.array(fc.tuple(fc.boolean(), edit), { maxLength: 8 }),
      (turns, steps) => {
        const { log, change } = opened(...turns);
        const states = [[...log.turns]];
        for (const [isRun, step] of steps) {
          const text = log.turns.join("");
          change(isRun ? log.written(step[2], 7) : { turns: log.typed(fitted(text, step)) });
          assert.equal(log.turns.join(""), isRun ? text + step[2] : applied(text, fitted(text, step)));
          assert.equal(log.authors.length, log.turns.length);
          states.push([...log.turns]);
        }
        const [first, ...later] = log.changes;
        assert.deepEqual(new StoryLog([first, ...later.toReversed()]).turns, log.turns);
        for (const [travel, expected] of [
          ["undo", states.toReversed()],
          ["redo", states],
        ]) {
          for (const state of expected.slice(1)) {
            change({ travel });
            assert.deepEqual(log.turns, state);
          }
        }
      },
    ),
  );
});

test("edits in two distant places leave the turns between them apart", () => {
  const { log, type } = opened("One.", " Two.", " Three.", " Four.");
  type(1, "n");
  type(log.length - 1, "ty");
  assert.deepEqual(log.turns, ["Onne.", " Two.", " Three.", " Fourty."]);
});

test("typing is one turn for each paragraph, however it is interrupted", () => {
  const { log, change, type } = opened();
  for (const key of "Hi all") type(log.length, key);
  change(log.written(" said he.", 7));
  for (const key of " So.\n\nThen") type(log.length, key);
  assert.deepEqual(log.turns, ["Hi all", " said he.", " So.", "\n\nThen"]);
});

test("a change is small even in a long turn", () => {
  const { log, type } = opened("ab ".repeat(1e5));
  type(5000, "X");
  assert.ok(JSON.stringify(log.changes[1]).length < 150);
});

test("a comma inside a pattern does not end a key", () => {
  const typed = "a, /b{1,2}/i,, c & /[,]/ , and/or, x/";
  assert.deepEqual(splitKeys(typed, true), ["a", "/b{1,2}/i", "c & /[,]/", "and/or", "x/"]);
  assert.deepEqual(splitKeys("/b{1,2}/i", false), ["/b{1", "2}/i"]);
});

test("entries and fields that came in one step leave in one", () => {
  const { log, change } = opened("Once");
  change({ entries: { at: 0, count: 0, added: [{ keys: ["a"] }] }, fields: { placeholders: { b: "c" } } });
  assert.deepEqual([log.notes.entries.length, log.notes.placeholders], [1, { b: "c" }]);
  change({ travel: "undo" });
  assert.deepEqual([log.notes.entries, log.notes.placeholders], [[], undefined]);
});

/** Two tabs that hear each other at once. What one hears has been through JSON, as on its way to the disk. */
function twoTabs(story) {
  const first = { type: "change", id: 1, story: { ...BLANK, ...story } };
  const logs = ["a", "b"].map((tab) => new StoryLog([first], tab));
  return logs.map((log, own) => {
    const change = (fields, id = log.version + 1) => {
      const made = { type: "change", id, by: log.tab, ...fields };
      log.add(made);
      return logs[1 - own].receive(JSON.parse(JSON.stringify(made)));
    };
    const travel = (way) => log.own[way].length && change({ ...log.reversal(way), travel: way });
    const type = (from, insert, to = from) => change({ turns: log.typed({ from, to, insert }) });
    return { log, change, travel, type, text: () => log.turns.join("") };
  });
}

test("two edits of one text give the same text in either order", () => {
  const series = (text, edits) =>
    edits.reduce((splices, each) => splices.concat(fitted(withEdits(text, splices), each)), []);
  const edits = fc.array(edit, { maxLength: 3 });
  fc.assert(
    fc.property(prose, edits, edits, (text, one, other) => {
      const [own, others] = [series(text, one), series(text, other)];
      const [ownLater, othersLater] = crossed(own, others);
      assert.equal(withEdits(text, [...others, ...ownLater]), withEdits(text, [...own, ...othersLater]));
    }),
  );
});

test("Undo takes back only a tab's own typing, and a reload keeps its steps", () => {
  const step = fc.tuple(fc.nat(1), fc.constantFrom("type", "type", "write", "undo", "redo"), fc.nat());
  fc.assert(
    fc.property(fc.array(step, { maxLength: 14 }), (steps) => {
      const tabs = twoTabs({ prompt: "12", actions: ["34"] });
      const [a, b] = tabs;
      for (const [who, action, number] of steps) {
        const [tab, other, before] = [tabs[who], /[xy]/g, tabs[who].text()];
        const [place, word] = [number % (before.length + 1), ["aba", "xyx"][who]];
        if (action === "type") assert.deepEqual(tab.type(place, word), [{ from: place, to: place, insert: word }]);
        else if (action === "write") tab.change(tab.log.written(word, 7, { place }));
        else tab.travel(action);
        if (action === "write") assert.equal(tab.text(), applied(before, { from: place, to: place, insert: word }));
        const theirs = (text) => text.replace(who ? other : /[ab]/g, "");
        assert.equal(theirs(tab.text()), theirs(before));
        assert.deepEqual([a.log.turns, a.log.length], [b.log.turns, b.text().length]);
      }
      assert.deepEqual(new StoryLog(a.log.changes, "a").reversal("undo"), a.log.reversal("undo"));
      const expected = a.text().replace(/[ab]/g, "");
      while (a.travel("undo"));
      assert.equal(a.text(), expected);
    }),
    { numRuns: 1500 },
  );
});

test("a caret stays on its words while another tab goes on typing one step", () => {
  const [a, b] = twoTabs({ prompt: "The the end" });
  let caret = placeAfter(4, a.type(3, " "));
  a.log.retract();
  caret = placeAfter(caret, a.change({ turns: a.log.typed({ from: 3, to: 3, insert: " t" }) }, 2));
  assert.deepEqual([b.text().slice(0, caret), b.text().slice(caret)], ["The t ", "the end"]);
});

test("Undo in the notes finds its entry, and leaves what another tab wrote", () => {
  const entry = (content) => ({ keys: [], content });
  const [a, b] = twoTabs({ memory: "Old.", entries: [entry("one"), entry("two")] });
  b.change({ entries: { at: 1, count: 1, added: [entry("two B")] } });
  b.change({ fields: { memory: "B: Old.", placeholders: { x: "y" } } });
  a.change({ fields: { memory: "B: Old. A." } });
  a.change({ entries: { at: 1, count: 1, added: [{ keys: ["k"], content: "A two B" }] } });
  a.change({ entries: { at: 0, count: 1, added: [] } });
  while (b.travel("undo"));
  const notes = () => [a.log.notes.memory, a.log.notes.placeholders, a.log.notes.entries];
  assert.deepEqual(notes(), ["Old. A.", undefined, [{ keys: ["k"], content: "A two" }]]);
  while (a.travel("undo"));
  assert.deepEqual(notes(), ["Old.", undefined, [entry("one"), entry("two")]]);
});

test("a stored story loses its CRLF, but for what a model wrote", () => {
  const { log, change } = opened("One\r\ntwo\r", "\nthree\r");
  change(log.written(" four\r\n", 7));
  change({ fields: { memory: "a\r\nb" }, entries: { at: 0, count: 0, added: [{ keys: ["k"], content: "c\r\nd" }] } });
  lineFeedEdits(log).forEach(change);
  assert.deepEqual(log.turns, ["One\ntwo", "\nthree\r", " four\r\n"]);
  assert.deepEqual([log.authors.at(-1), log.notes.memory, log.notes.entries[0].content], [7, "a\nb", "c\nd"]);
  assert.deepEqual(lineFeedEdits(log), []);
});
