// The Score tab: how surprising a given text is, and which of its tokens the knobs would forbid.

/** @import {Score} from "../store/records.js" */
/** @import {Captured, Staged} from "../shell/scenes.js" */
/** @import {View} from "../shared/views.js" */
import { gatherScore } from "../report/gather.js";
import { saveAsHtml } from "../report/saving.js";
import { button, el, enable, fill, Messages, select as menu, progress, refill, waiting } from "../shared/dom.js";
import { Channel, Refusal } from "../shared/server.js";
import { surroundings } from "../shared/views.js";
import { placeOf } from "../shell/scenes.js";
import { stateAfter, titleOf } from "../store/records.js";
import { ShownResult } from "../store/results.js";
import { without } from "../text/replay.js";
import { legend, shadeBy } from "../text/shading.js";
import { movedOn } from "../text/status.js";
import { textBox } from "../text/text-box.js";
import { TokenText } from "../text/token-text.js";
import { Why } from "../why/why.js";
import { offerLink } from "../write/carry.js";
import { disagreementOf, drawTokens, figuresOf, tokenDetail, verdictOf, watermarkOf } from "./figures.js";

const NAMES = {
  id: "score-text",
  label: "Text to score",
  placeholder: "Paste any text, to see how much it surprises the model.",
};
const EXAMPLE =
  "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of foolishness.";
const UNUSED = ["max_new_tokens", "seed"]; // a score depends on neither

/**
 * @param {View} view
 * @param {{models: string[], anyModel: boolean}} offer
 */
export default async function score(view, offer) {
  const { database, panel, picker } = await surroundings();
  const [messages, notices, channel] = [new Messages(), new Messages(), new Channel()];
  const [figures, status, verdict, outdated] = [el("dl.figures"), el("p.status"), el("p.effects"), el("p.moved-on")];
  const detail = el("p.detail", { "aria-live": "polite" });
  /** @type {ShownResult<Score>} */
  const shown = new ShownResult(database, "score");
  /** @type {Promise<void> | null} */
  let running = null;
  const start = () => {
    running ??= messages
      .guard(run)()
      .finally(() => {
        running = null;
        draw();
      });
    return running;
  };
  const box = await textBox(database, NAMES, EXAMPLE, { submit: start, changed: drawMovedOn });
  const text = new TokenText("Scored text", select);
  let selected = 0;
  const why = new Why(
    { panel, picker },
    { use: () => {}, step: (by) => text.pieces[selected + by] && select(selected + by) },
  );
  const asTokens = el("input", { type: "checkbox", onchange: drawText });
  const saver = saveAsHtml(() => gatherScore(shown.record, positionOf), { panel, messages, why });
  const tools = el(".under-text", {}, el("label.switch", {}, asTokens, "Show ids and bytes"), saver, legend(true));
  const second = secondModel(offer);
  const result = el(".result", {}, figures, verdict, el(".card.output", {}, text.element), tools, detail);
  const [starter, stopper] = [
    button("Score", start, { class: "action primary" }),
    button("Stop", () => channel.stop(), { class: "action stop" }),
  ];

  const carried = el(".carried");
  const link = messages.guard(() => offerLink(capture(), "scores this text again when opened", carried));
  const linker = button("Copy link", link, { class: "action quiet" });

  /** @returns {Captured} */
  function capture() {
    if (!shown.record) throw new Refusal("There is no score yet; press Score first.");
    const { model, text: prompt, knobs, against = "" } = shown.record;
    const [shade, chosen] = [
      document.documentElement.dataset.shading,
      selected > 0 && { ...why.shown, token: selected + 1 },
    ];
    return { model, prompt, knobs, view: { tab: "score", against, shade, bytes: asTokens.checked, ...chosen } };
  }

  /** @param {number | null} place */
  function select(place) {
    const { record } = shown;
    const token = place === null ? undefined : record?.tokens[place];
    text.select(place);
    selected = place ?? 0;
    fill(detail, token && tokenDetail(token));
    // Nothing predicts the first token.
    why.element.hidden = !place;
    why.show(record && place ? positionOf(record, place) : null, true);
  }

  /**
   * @param {Score} record
   * @param {number} place
   */
  function positionOf(record, place) {
    const [start, ...written] = record.tokens.slice(0, place).map(({ id }) => id);
    const state = stateAfter(record.tokens[place - 1]);
    const order = { model: record.model, prompt: "", start, written, sample: 0, state };
    const fixed = Object.fromEntries(panel.knobsOf("run").map((name) => [name, undefined]));
    return { order, place, token: record.tokens[place], knobs: record.knobs, defaults: {}, fixed, mayBranch: false };
  }

  function drawText() {
    drawTokens(text, shown.record?.tokens ?? [], asTokens.checked);
  }

  function drawMovedOn() {
    const { record } = shown;
    if (!record || running) return void fill(outdated);
    const knobs = { ...record.knobs, ...Object.fromEntries(UNUSED.map((name) => [name, panel.knobs[name]])) };
    const hasOtherText = record.text !== box.text();
    refill(
      outdated,
      hasOtherText && "This score is for an earlier text. ",
      movedOn("Scored", { model: record.model, knobs }, { panel, picker }),
    );
    result.classList.toggle("outdated", outdated.hasChildNodes());
  }

  function draw() {
    const { record } = shown;
    enable(starter, !running);
    enable(stopper, Boolean(running));
    stopper.classList.toggle("idle", !running);
    enable(linker, !running && Boolean(record));
    fill(carried);
    result.hidden = !record;
    result.classList.remove("outdated");
    drawMovedOn();
    if (!running) fill(status, record && `${record.model} · ${record.finished ? "finished" : "stopped early"}`);
    if (!record) return;
    notices.show(record.notices);
    drawText();
    fill(figures, figuresOf(record));
    fill(verdict, watermarkOf(record), disagreementOf(record), verdictOf(record, panel));
  }

  async function run() {
    const [model, all] = await Promise.all([picker.choose(), panel.values()]);
    if (!box.text()) throw new Refusal("Paste some text to score.");
    const against = second.field.value.trim();
    let compared = 1; // nothing predicts the first token
    /** @type {Score} */
    const record = {
      type: "score",
      id: 1,
      text: box.text(),
      model,
      ...(against && { against }),
      knobs: without(all, UNUSED),
      tokens: [],
      perplexity: null,
      bitsPerByte: null,
      finished: false,
      notices: [],
    };
    /** @type {Record<string, (message: any) => void>} */
    const handlers = {
      loading: (message) => fill(status, progress(message)),
      start: () => {
        shown.begin(record, titleOf(record.text));
        select(null);
        if (against) shadeBy("disagreement");
        else if (["disagreement", "watermark"].includes(document.documentElement.dataset.shading ?? ""))
          shadeBy("surprise");
      },
      watermark: ({ verdict, evidence }) => {
        const tokens = record.tokens.map((token, place) => ({ ...token, w: evidence[place] ?? undefined }));
        Object.assign(record, { tokens, watermark: verdict });
        if (!against) shadeBy("watermark");
        shown.grew();
        draw();
      },
      divergences: ({ kl }) => {
        for (const value of kl) {
          record.tokens[compared] = { ...record.tokens[compared], kl: value };
          compared += 1;
        }
        fill(status, `comparing with ${against}…`);
        shown.grew();
        draw();
      },
      waiting: ({ place }) => fill(status, place ? waiting(place) : "scoring…"),
      tokens: ({ tokens, perplexity, bitsPerByte }) => {
        Object.assign(record, { tokens: record.tokens.concat(tokens), perplexity, bitsPerByte });
        shown.grew();
        draw();
      },
      notices: (message) => Object.assign(record, { notices: message.notices, finished: true }),
    };
    messages.show();
    fill(status, "scoring…");
    draw();
    // The length only has to make room for a minimum.
    const knobs = { ...record.knobs, max_new_tokens: all.min_new_tokens && all.max_new_tokens };
    await channel
      .follow("score", { model, against, prompt: record.text, knobs }, handlers)
      .finally(() => shown.finish());
  }

  /** @param {string} [id] */
  async function open(id) {
    channel.stop();
    await running;
    await shown.open(id);
    second.field.value = shown.record?.against ?? "";
    select(null);
    draw();
  }

  panel.onChange(drawMovedOn);
  picker.onChange(drawMovedOn);
  fill(
    view.root,
    el(".sheet", {}, box.element, el(".actions", {}, starter, stopper, linker, second.element)),
    messages.element,
    carried,
    status,
    outdated,
    notices.element,
    result,
    why.element,
  );
  await open();
  return {
    open,
    capture,
    /**
     * @param {Staged} scene
     * @param {AbortSignal} signal
     */
    async stage(scene, signal) {
      channel.stop();
      await running;
      box.set(scene.text);
      [asTokens.checked, second.field.value] = [scene.bytes, scene.against];
      await start();
      await picker.loaded();
      if (signal.aborted) return;
      if (scene.shade || !(scene.against || shown.record?.watermark)) shadeBy(scene.shade ?? "surprise");
      if (scene.token === null) return;
      select(placeOf(shown.record?.tokens ?? [], scene.token));
      await why.open(scene);
    },
  };
}

/**
 * The choice of a model to compare with. A server with only one offers none.
 * @param {{models: string[], anyModel: boolean}} offer
 */
function secondModel({ models, anyModel }) {
  const label = "Compare with";
  /** @type {HTMLInputElement | HTMLSelectElement} */
  const field = anyModel
    ? el("input", { type: "text", "aria-label": label, list: "second-models", placeholder: "no second model" })
    : menu(label, [["", "no second model"], ...models.map((name) => [name, name])], "", () => {});
  const options = models.map((value) => el("option", { value }));
  const list = anyModel && el("datalist", { id: "second-models" }, options);
  return { field, element: (anyModel || models.length > 1) && el("label.against", {}, label, field, list) };
}
