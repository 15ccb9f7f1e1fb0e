// Lessons of one click each. Each sets up a real run on the chosen model, and says what to look at.

/** @import {Knobs} from "../store/records.js" */
import { button, dropdown, el, fill } from "../shared/dom.js";
import { compareTab, scoreTab, thePanel, thePicker, writeTab } from "../shared/views.js";

const TALE = "Once upon a time, there was a";
const LOOPER = "The king said to the queen,";
const BYTE_MODEL = "tales-byte";

/**
 * @typedef {object} Lesson
 * @property {string} title
 * @property {string} look
 * @property {string} text
 * @property {Knobs} knobs
 * @property {"write" | "compare" | "score"} tab
 * @property {Partial<import("../compare/setup.js").Form>} [form]
 * @property {string} [model] if it needs a certain one
 * @property {{token: string, versus: string}} [pair] to look inside the model for
 */

/** @type {(model: string, pinned: Knobs) => import("../compare/setup.js").Column} */
const column = (model, pinned) => ({ model, settings: "Pinned from the panel", pinned });

/**
 * @param {string} model
 * @param {string[]} offered
 * @returns {Lesson[]}
 */
function lessons(model, offered) {
  const withTokens = model === BYTE_MODEL ? offered.find((name) => name !== BYTE_MODEL) : model;
  const title = "Bytes against tokens";
  return [
    {
      ...{ title: "Temperature", tab: "compare", text: TALE, knobs: { max_new_tokens: 60 } },
      form: {
        mode: "sweep",
        seeds: "1, 2",
        sweeps: [
          { knob: "temperature", values: "0.2, 0.8, 1.6" },
          { knob: "", values: "" },
        ],
      },
      look: "The texts in a row share their random numbers, so only the temperature differs. Cold text is pale and repeats itself; hot text is dark with surprise and falls apart. The box marks where each leaves the first.",
    },
    {
      ...{ title: "Top-p against min-p", tab: "write", text: TALE },
      knobs: { top_p: 0.9, min_p: 0.05, independent_filters: true, max_new_tokens: 40, seed: "1" },
      look: "Both cuts judge the same probabilities here. Step through the tokens with ‹ and ›, and watch them on the curve. Where the model is unsure, top-p lets a long tail through to reach 90%, while min-p keeps only rivals of the best. Where it is sure, the two agree.",
    },
    {
      ...{
        title: "Why greedy loops",
        tab: "write",
        text: LOOPER,
        knobs: { temperature: 0, max_new_tokens: 160, ban_eos: true },
      },
      look: "At temperature 0 the likeliest token always wins. Find a phrase that comes back, and select the same word in each round: its probability climbs as the shade fades, because the model has learnt to copy. Nothing random is left to break the loop.",
    },
    {
      ...{ title: "Penalties", tab: "compare", text: LOOPER, knobs: { max_new_tokens: 100 } },
      form: {
        mode: "columns",
        seeds: "1",
        columns: [{}, { frequency_penalty: 0.5 }, { dry_multiplier: 0.8 }].map((own) =>
          column("", { temperature: 0, ban_eos: true, ...own }),
        ),
      },
      look: "All three are greedy. A is free to loop. B taxes a token for each time it was used, even “the”. C, with DRY, taxes only a token that would lengthen a repeat. Compare their repetition, then open B or C in Write: its boxed token is selected there, with the rival that the penalty pushed down.",
    },
    withTokens && offered.includes(BYTE_MODEL)
      ? {
          ...{ title, tab: "compare", text: TALE, knobs: { max_new_tokens: 80 } },
          form: {
            mode: "columns",
            seeds: "1",
            columns: [BYTE_MODEL, withTokens].map((name) => column(name, { temperature: 0.8, top_p: 0.95 })),
          },
          look: "Both models take 80 steps. A writes a byte at a time, and is surprised mostly by a word's first letter. B writes whole pieces of words, and gets much further. Surprise per step would be unfair to B, so the plot counts bits per byte.",
        }
      : {
          ...{ title, tab: "score", text: "The naïve king paid 1,234,567 crowns for 国王 and a 🐸.", knobs: {} },
          look: "Each box is one token, with its id and its bytes. An accent, a Chinese character or an emoji takes several bytes, and often several tokens. That is why models are compared in bits per byte.",
        },
    {
      ...{
        title: "The heads that move a name",
        tab: "write",
        model: "gpt2",
        knobs: { temperature: 0, max_new_tokens: 12 },
      },
      text: "When Mary and John went to the store, John gave a drink to",
      pair: { token: " Mary", versus: " John" },
      look: "The grid below has a cell for each head: a part of the model that copies from earlier words. Blue ones push for “Mary”. Point at head 9.6 (column 9, row 6): it looks at “Mary”, and passes her on. Now switch off the orange 10.7, which works against her (click it; on a phone, tap it and press Switch off), and her lead grows. Switch it on again, and 9.6 off: the lead hardly moves, as other heads step in.",
    },
    {
      ...{
        title: "The head that copies a new word",
        tab: "write",
        model: "pythia-160m",
        knobs: { temperature: 0, max_new_tokens: 12 },
      },
      text: "A small animal called the snorfle lives here. Have you ever seen a sn",
      pair: { token: "orf", versus: "ake" },
      look: "The model has never met a snorfle, yet it writes that and not “snake”. The grid below has a cell for each head: a part of the model that copies from earlier words. Point at head 5.0 (column 5, row 0). It looks at what followed “sn” last time, and is called an induction head. Switch it off (click it; on a phone, tap it and press Switch off): among the candidates, “orf” falls from 36% to almost nothing. Press Generate, and the model writes “snork”.",
    },
  ];
}

/**
 * @param {HTMLElement} banner where a lesson says what to look at
 * @param {{models: string[], anyModel: boolean}} offer
 * @param {(name: string) => void} showTab
 */
export function lessonMenu(banner, { models: offered, anyModel }, showTab) {
  /** @type {HTMLElement | null} */
  let home = null;
  const start = async (/** @type {number} */ index) => {
    const [panel, picker] = await Promise.all([thePanel(), thePicker()]);
    const { title, look, text, knobs, tab, form = {}, model, pair } = lessons(picker.model, offered)[index];
    home ??= banner.parentElement;
    home?.append(banner);
    fill(
      banner,
      el("p", {}, el("b", {}, `${title}. `), look),
      button("Close", () => fill(banner), { "aria-label": "Close the lesson" }),
    );
    panel.adopt(knobs, "Before the lesson");
    if (model) picker.set(model);
    showTab(tab);
    if (tab === "write") await (await writeTab()).runOn(text, pair);
    else if (tab === "score") await (await scoreTab()).runOn(text);
    else await (await compareTab()).runOn(text, form);
    if (!pair) return;
    // The grid is below the fold of a small screen, so the words go to it.
    document.querySelector("#write .why")?.before(banner);
    banner.scrollIntoView();
  };
  return dropdown(
    "Lessons",
    lessons("", []).map(
      ({ title, model }, index) =>
        (!model || anyModel || offered.includes(model)) && button(title, () => start(index), { class: "item" }),
    ),
  );
}
