import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { CHARACTER, wrapped } from "../../playground/ui/static/charts/chart.js";
import { keyLayout } from "../../playground/ui/static/charts/plot.js";
import { randomness, unusedKnobs } from "../../playground/ui/static/compare/caveats.js";
import { numbersIn } from "../../playground/ui/static/compare/values.js";
import { Refusal } from "../../playground/ui/static/shared/server.js";
import { fates } from "../../playground/ui/static/why/beams.js";
import "./support.js";

const read = (text, isWhole = false) => numbersIn(text, { title: "Top-p", isWhole, example: "0.1, 0.4" });

test("values are read as people type them", () => {
  for (const text of ["0,5 0,8", "0,5; 0,8", "0,5, 0,8", "0.5,0.8", " .5\t8e-1, "])
    assert.deepEqual(read(text), [0.5, 0.8], text);
  assert.deepEqual(read("1,2,3"), [1, 2, 3]);
  assert.deepEqual(read("10,100", true), [10, 100]);
});

test("an ambiguous or wrong list gets a message", () => {
  for (const text of ["0,5", "0,5,0,8", "0.5 1,2", "0x10", "", "warm"]) assert.throws(() => read(text), Refusal, text);
  assert.throws(() => read("40 1,000", true), /1,000 could be one value/);
});

test("any text gives numbers or a message", () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."019,.; e-+x") }), fc.boolean(), (text, isWhole) => {
      try {
        assert.ok(read(text, isWhole).every(Number.isFinite));
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
      }
    }),
  );
});

test("a beam without a child has died, and the text's own path is marked", () => {
  const beam = (parent, id, ended = false) => ({ parent, token: { id, text: "" }, score: 0, ended });
  const search = [
    [beam(0, 1), beam(0, 2)],
    [beam(1, 3, true), beam(1, 4)],
  ];
  const told = fates(search, [2, 4]).map((step) => step.map(({ fate, isChosen }) => fate + (isChosen ? "!" : "")));
  assert.deepEqual(told, [
    ["died", "lived!"],
    ["ended", "lived!"],
  ]);
});

test("wrapping loses nothing, and every line fits", () => {
  const text = fc.string({ unit: fc.constantFrom(..."aaaa0.9🤗 \n"), maxLength: 120, size: "max" });
  fc.assert(
    fc.property(text, fc.integer({ min: 50, max: 300 }), (whole, width) => {
      const lines = wrapped(whole, width);
      assert.equal(lines.join("").replace(/\s/g, ""), whole.replace(/\s/g, ""));
      assert.ok(lines.every((line) => [...line].length * CHARACTER <= width));
    }),
  );
});

test("a plot's key has every name in full, each in a place of its own", () => {
  for (const knob of [
    "Top-p",
    "Adaptive filter power",
    "A: some-model, Temperature 0.8, Repetition penalty 1.1, Top-p",
  ]) {
    const names = ["0.9", "0.95", "0.99"].map((value) => `${knob} ${value}`);
    const { entries, height } = keyLayout(names, 280);
    assert.deepEqual(
      entries.map(({ lines }) => lines.join(" ")),
      names,
    );
    assert.equal(new Set(entries.map(({ x, y }) => `${x} ${y}`)).size, 3);
    assert.ok(entries.every(({ x, y, lines }) => x + 26 + CHARACTER * lines[0].length <= 280 && y < height));
  }
});

test("a row is said to share its random numbers only if it does", () => {
  const said = (knobs, tokenizer = "a") =>
    randomness({ plan: { variants: [{ knobs: {} }, { knobs }] }, cells: [{ tokenizer: "a" }, { tokenizer }] });
  assert.match(said({ top_k: 3 }), /shares/);
  assert.match(said({ token_healing: true }), /Token healing.*differ by luck/);
  assert.match(said({}, "b"), /tokenizers.*differ by luck/);
});

test("knobs that the cells do take get no notice", () => {
  assert.deepEqual(unusedKnobs("column A", { seed: "1", max_new_tokens: 9 }, { seeds: ["1"], length: 9 }), []);
});
