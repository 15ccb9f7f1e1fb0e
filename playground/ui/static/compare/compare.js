// The Compare tab: cells that stream together.

/** @import {Cell, Comparison, Plan} from "../store/records.js" */
/** @import {View} from "../shared/views.js" */
/** @import {Staged} from "../shell/scenes.js" */
/** @import {Form, Offer} from "./setup.js" */
import { gatherComparison } from "../report/gather.js";
import { saveAsHtml } from "../report/saving.js";
import { button, el, enable, fill, Messages, progress, waiting } from "../shared/dom.js";
import { download } from "../shared/files.js";
import { count } from "../shared/format.js";
import { Channel, Refusal } from "../shared/server.js";
import { ask, surroundings, theShell, writeTab } from "../shared/views.js";
import { titleOf } from "../store/records.js";
import { ShownResult } from "../store/results.js";
import { legend, shadeBy } from "../text/shading.js";
import { textBox } from "../text/text-box.js";
import { offerLink } from "../write/carry.js";
import { randomness } from "./caveats.js";
import { ManyPrompts } from "./prompts.js";
import { Results } from "./results.js";
import { captureComparison, formOf } from "./scene.js";
import { Setup } from "./setup.js";
import { studyOrder, studyView } from "./study.js";

const NAMES = { id: "compare-prompt", label: "Prompt for all cells", placeholder: "The prompt for all cells" };

/**
 * @param {View} view
 * @param {Offer} offer
 */
export default async function compare(view, offer) {
  const { database, panel, picker } = await surroundings();
  offer.anyModel &&= !(await theShell()).isGuest;
  const [messages, channel] = [new Messages(), new Channel()];
  const [status, movedOn, notices, holder] = [el("p.status"), el("p.moved-on"), new Messages(), el("div")];
  /** @type {ShownResult<Comparison>} */
  const shown = new ShownResult(database, "comparison");
  /** @type {Results | null} */
  let results = null;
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
  const prompt = await textBox(database, NAMES, "Once upon a time,", { submit: start, changed: drawMovedOn });
  const setup = new Setup({ database, panel, picker }, offer, () => {
    messages.show(); // a refusal was of the form as it stood
    drawMovedOn();
  });

  const many = new ManyPrompts(messages, drawMovedOn);

  const files = () => shown.record?.study?.report?.files;
  const exportJson = () =>
    download(
      "comparison.json",
      files()?.["study.json"] ??
        JSON.stringify({ format: "lm-playground-comparison", version: 1, cells: results?.rows() }, null, 2),
    );
  const exportCsv = () => download("comparison.csv", files()?.["samples.csv"] ?? results?.csv(), "text/csv");
  const carried = el(".carried");
  const capture = () => captureComparison(shown.record, panel);
  const link = messages.guard(() => offerLink(capture(), "runs this comparison again when opened", carried));
  const buttons = {
    link: button("Copy link", link, { class: "action quiet" }),
    start: button("Compare", start, { class: "action primary" }),
    stop: button("Stop", () => channel.stop(), { class: "action stop" }),
    csv: button("Export CSV", exportCsv, { class: "action quiet" }),
    json: button("Export JSON", exportJson, { class: "action quiet" }),
  };

  const saver = saveAsHtml(() => gatherComparison(shown.record), { panel, messages });

  function show() {
    const { record } = shown;
    if (!record) return;
    if (record.study) {
      results = null;
      return void fill(holder, record.study.texts.length > 0 && studyView(record.study));
    }
    const settingsOf = (/** @type {Cell} */ { variant, seed }) => {
      const { model, knobs, label } = record.plan.variants[variant];
      return { model, label, knobs: panel.changed({ ...knobs, seed }) };
    };
    results = new Results(record, panel, {
      async open(cell, parting) {
        const { model, knobs } = settingsOf(cell);
        const { seed, sample = 0, tokens, end = { reason: "by you", hidden: 0 } } = structuredClone(cell);
        (await theShell()).showTab("write");
        await (await writeTab()).adopt(record.prompt, { model, knobs, seed, sample, tokens, end }, parting);
      },
      use(cell) {
        const { model, knobs, label } = settingsOf(cell);
        panel.adopt(knobs, "Before the comparison");
        picker.set(model);
        messages.show([`The panel now has the settings of ${label}, with seed ${cell.seed}.`], "good");
      },
    });
    fill(holder, results.element);
  }

  function draw() {
    const { record } = shown;
    saver.hidden = !record || Boolean(running);
    enable(buttons.start, !running);
    enable(buttons.stop, Boolean(running));
    buttons.stop.classList.toggle("idle", !running);
    for (const exporter of [buttons.csv, buttons.json]) enable(exporter, !running && Boolean(results ?? files()));
    enable(buttons.link, !running && Boolean(record));
    fill(carried);
    drawMovedOn();
    notices.show([...(record?.notices ?? []), ...(record?.study?.report?.notices ?? [])]);
    if (running) return;
    if (record?.study) {
      const { texts, size } = record.study;
      const state = texts.length < size ? "stopped early" : "finished";
      return void fill(status, `${record.plan.variants[0].model} · ${count(texts.length, "text")} · ${state}`);
    }
    results?.drawCells();
    results?.drawPlots();
    const state = record?.cells.every(({ end }) => end) ? "finished" : "stopped early";
    fill(
      status,
      record &&
        `${count(record.cells.length, "cell")} · ${state} · ${randomness(record)} · a box marks where a cell parts`,
    );
  }

  function drawMovedOn() {
    const { record } = shown;
    if (!record || running) return void fill(movedOn);
    let isSame = false;
    try {
      const { variants, seeds } = setup.plan();
      const agrees = (/** @type {number} */ index) =>
        !panel.differences(record.plan.variants[index].knobs, variants[index].knobs).length;
      const outline = (/** @type {typeof variants} */ all) => all.map(({ model }) => model).join();
      isSame =
        seeds.join() === record.plan.seeds.join() &&
        outline(variants) === outline(record.plan.variants) &&
        variants.every((_, index) => agrees(index));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
    const changed = [
      record.study
        ? (!many.isOn || !many.agreesWith(record.study.design, prompt.text())) && "earlier prompts"
        : (many.isOn || record.prompt !== prompt.text()) && `an earlier prompt (“${titleOf(record.prompt)}”)`,
      !isSame && "earlier settings",
    ].filter(Boolean);
    fill(
      movedOn,
      changed.length > 0 && `These results are from ${changed.join(" and ")}. Compare again to bring them up to date.`,
    );
  }

  async function run() {
    await Promise.all([picker.choose(), panel.values()]);
    const plan = setup.plan();
    if (many.isOn) return runStudy(plan);
    /** @type {Cell[]} */
    const cells = plan.seeds.flatMap((seed) =>
      plan.variants.map((_, variant) => ({ variant, seed, tokenizer: "", tokens: [] })),
    );
    /** @type {Comparison} */
    const record = { type: "comparison", id: 1, prompt: prompt.text(), plan, cells, notices: [...plan.notices] };
    const writing = (/** @type {number} */ place) =>
      fill(status, `${count(cells.length, "cell")} · ${place ? waiting(place) : "writing…"}`);
    /** @type {Record<string, (message: any) => void>} */
    const handlers = {
      loading: (message) => fill(status, progress(message)),
      start: ({ tokenizers }) => {
        for (const [index, cell] of cells.entries()) cell.tokenizer = tokenizers[index];
        shown.begin(record, `${plan.joined ? plan.axis : "Columns"}: ${titleOf(record.prompt)}`);
        show();
        writing(0);
      },
      waiting: ({ place }) => writing(place),
      tokens: ({ cell, tokens }) => cells[cell].tokens.push(...tokens),
      notices: (message) => Object.assign(record, { notices: [...new Set([...record.notices, ...message.notices])] }),
      end: ({ cell, samples: [{ sample, ...end }] }) => Object.assign(cells[cell], { sample, end }),
    };
    const drawing = setInterval(() => {
      if (shown.record !== record) return;
      results?.drawCells();
      shown.grew();
    }, 200);
    messages.show();
    fill(status, "starting…");
    draw();
    const asked = cells.map(({ variant, seed }) => ({
      model: plan.variants[variant].model,
      knobs: { ...plan.variants[variant].knobs, seed },
    }));
    await channel.follow("compare", { prompt: record.prompt, cells: asked }, handlers).finally(() => {
      clearInterval(drawing);
      shown.finish();
    });
  }

  /** @param {Plan} plan */
  async function runStudy(plan) {
    const [order, { source }] = [studyOrder(plan, many.of(prompt.text())), many];
    /** @type {Comparison} */
    const record = { type: "comparison", id: 1, prompt: order.prompts[0], plan, cells: [], notices: plan.notices };
    /** @type {Record<string, (message: any) => void>} */
    const handlers = {
      loading: (message) => fill(status, progress(message)),
      start: ({ design, size }) => {
        record.study = { design, source, size, texts: [] };
        shown.begin(record, `${count(order.prompts.length, "prompt")}: ${titleOf(record.prompt)}`);
        show();
        handlers.texts({ texts: [] });
      },
      texts: ({ texts }) => {
        const { texts: all = [], size = 1 } = record.study ?? {};
        all.push(...texts);
        fill(status, progress({ text: `${all.length} of ${count(size, "text")}`, fraction: all.length / size }));
        shown.grew();
      },
    };
    messages.show();
    fill(status, "starting…");
    draw();
    try {
      await channel.follow("study", order, handlers);
    } finally {
      await measure(record);
      shown.finish();
      show();
    }
  }

  /**
   * Also for one that a reload cut off.
   * @param {Comparison | null} record
   */
  async function measure(record) {
    const study = record?.study;
    if (!study?.texts.length || study.report) return;
    await messages.guard(async () => {
      study.report = await ask("study-report", { design: study.design, texts: study.texts });
    })();
  }

  /** @param {string} [id] */
  async function open(id) {
    channel.stop();
    await running;
    await shown.open(id);
    await measure(shown.record);
    const study = shown.record?.study;
    study ? many.restore(study, prompt.text(), id !== undefined) : many.set(false);
    show();
    draw();
  }

  /**
   * @param {string} text
   * @param {Partial<Form>} form
   */
  async function runOn(text, form, isStudy = false) {
    channel.stop();
    await running;
    prompt.set(text);
    many.useBox(isStudy);
    setup.set(form);
    await start();
  }

  panel.onChange(drawMovedOn);
  picker.onChange(drawMovedOn);
  const actions = el(
    ".actions",
    {},
    buttons.start,
    buttons.stop,
    many.element,
    el("span.spacer"),
    buttons.link,
    buttons.csv,
    buttons.json,
  );
  fill(
    view.root,
    el(".sheet", {}, prompt.element, setup.element, actions),
    messages.element,
    carried,
    el(".under-text", {}, status, saver, legend()),
    movedOn,
    notices.element,
    holder,
  );
  await open();
  return {
    open,
    runOn,
    capture,
    /** @param {Staged} scene */
    stage(scene) {
      shadeBy(scene.shade ?? "surprise");
      return runOn(scene.text, formOf(scene, panel), scene.many);
    },
  };
}
