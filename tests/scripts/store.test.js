import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import fc from "fast-check";
import { Refusal } from "../../playground/ui/static/shared/server.js";
import { importBundles, readBackup } from "../../playground/ui/static/store/backup.js";
import { stateAfter } from "../../playground/ui/static/store/records.js";
import { convert } from "../../playground/ui/static/store/version-1.js";
import { StoryLog } from "../../playground/ui/static/story/story-log.js";
import { Tree } from "../../playground/ui/static/text/tree.js";
import { BLANK } from "./support.js";

const sample = (name) => JSON.parse(readFileSync(new URL(`../data/${name}`, import.meta.url), "utf8"));

/** A copy with one value, anywhere in it, replaced. */
function damaged(content, pick, value) {
  const copy = structuredClone(content);
  const places = (owner) =>
    Object.keys(owner).flatMap((key) => [
      [owner, key],
      ...(owner[key] && typeof owner[key] === "object" ? places(owner[key]) : []),
    ]);
  const all = places(copy);
  const [owner, key] = all[pick % all.length];
  owner[key] = value;
  return copy;
}

function assertOpens({ parts }) {
  const nodes = parts.filter(({ type }) => type === "text" || type === "run");
  for (const node of nodes) assert.equal(typeof new Tree(nodes).text(node), "string");
  assert.ok(
    new StoryLog(parts.filter(({ type }) => type === "change")).turns.every((turn) => typeof turn === "string"),
  );
}

const junk = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.constantFrom(undefined, -1, 1, 3, 5, 1e15));

test("a damaged export is refused, or else opens", () => {
  const content = sample("browser-v2.json");
  let refusals = 0;
  fc.assert(
    fc.property(fc.nat(), junk, (pick, value) => {
      try {
        readBackup(JSON.stringify(damaged(content, pick, value)), "all.json").bundles.forEach(assertOpens);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        refusals++;
      }
    }),
    { numRuns: 1500 },
  );
  assert.ok(refusals > 300 && refusals < 1500);
});

test("damaged version 1 texts are refused, or else open", () => {
  const { data } = sample("browser-v1.json")["lm-playground/write"];
  fc.assert(
    fc.property(fc.nat(), junk, (pick, value) => {
      let converted = { bundles: [] };
      try {
        converted = convert("write", damaged(data, pick, value), BLANK);
      } catch {}
      converted.bundles.forEach(assertOpens);
    }),
  );
});

test("a prompt that version 1 held beside another text is one Undo away", () => {
  const { data } = sample("browser-v1.json")["lm-playground/write"];
  const { bundles, settings } = convert("write", { ...data, prompt: "Half a thought" }, BLANK);
  assert.equal(
    bundles.find(({ item }) => item.id === settings.write.undo.at(-1).item).parts[0].insert,
    "Half a thought",
  );
});

test("an import never overwrites: an item that changed elsewhere is added beside ours, once", async () => {
  const stored = new Map();
  const database = {
    items: new Map(),
    parts: async (id) => stored.get(id),
    create: ({ item, parts }) => database.items.set(item.id, item) && stored.set(item.id, parts),
  };
  const story = (text) => ({
    item: { id: "s", kind: "story", name: "S", updated: 1 },
    parts: [{ type: "change", id: 1, story: { ...BLANK, prompt: text } }],
  });
  const added = [];
  for (const text of ["ours", "ours", "theirs", "theirs"]) added.push(await importBundles(database, [story(text)]));
  assert.deepEqual(added, [1, 0, 1, 0]);
  assert.deepEqual(
    [...stored.values()].map(([first]) => first.story.prompt),
    ["ours", "theirs"],
  );
});

test("the sampler's state is read from a token of any release", () => {
  assert.deepEqual(stateAfter({ drift: -0.4 }), [["mirostat_tau", -0.4]]);
  assert.deepEqual(stateAfter({ pull: 0.1 }), [["adaptive_target", 0.1]]);
  assert.deepEqual(stateAfter({ state: [["mine", [1, 2]]] }), [["mine", [1, 2]]]);
  assert.deepEqual([stateAfter({}), stateAfter(undefined)], [[], []]);
});

test("a version 1 text whose id is no time is dated by its move", () => {
  const began = Date.now();
  const { bundles } = convert("write", sample("browser-v1.json")["lm-playground/write"].data, BLANK);
  assert.ok(bundles.length && bundles.every(({ item }) => item.updated >= began));
});
