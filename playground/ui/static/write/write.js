// The Write tab.

/** @import {RunNode} from "../store/records.js" */
/** @import {Scene, Staged} from "../shell/scenes.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, fill } from "../shared/dom.js";
import { shortened } from "../shared/format.js";
import { ask, chatTab, surroundings, theShell } from "../shared/views.js";
import { stage } from "../shell/scenes.js";
import { newId, rootNode } from "../store/records.js";
import { Manuscript } from "../text/manuscript.js";
import { Training } from "../training/training.js";
import { askForSecrets, takeLink } from "./carry.js";
import { editorOf } from "./editor.js";
import { showView } from "./viewing.js";

const NAMES = {
  id: "prompt",
  label: "Text",
  placeholder: "Type anything, and the model goes on. Ctrl+Enter writes on.",
};

/**
 * @param {View} view
 * @param {{starters: [title: string, text: string][]}} setup
 */
export default async function write(view, setup) {
  const examples = setup.starters.map(([title, example]) => [
    title || shortened(example.trim().replace(/\s+/g, " "), 28),
    example,
  ]);
  const controls = await surroundings();
  const { database, picker } = controls;
  const text = await new Manuscript(database, "write").restore(examples[0][1]);
  const { writer, buttons, carry, branches, move, open, replay, generate } = editorOf(text, NAMES, controls, { ran });
  const { showTab, lessons } = await theShell();
  const training = new Training(controls, examples[0][1]);

  function ran() {
    const node = text.current;
    const endedAtOnce =
      node.type === "run" && node.end?.reason === "end of text" && node.start + node.tokens.length < 4;
    if (!endedAtOnce || !picker.chats) return;
    const words = "This is an instruct model, which expects a conversation and often ends a bare text at once. ";
    fill(
      writer.messages.element,
      el(
        "p.notice",
        {},
        words,
        button("Open Chat", () => showTab("chat")),
      ),
    );
  }

  const openLink = writer.messages.guard(async () => {
    const packed = takeLink();
    if (packed === null) return;
    showTab("write");
    const link = await ask("open-link", { link: packed });
    await askForSecrets(link, controls.panel, writer.messages);
    if (link.lesson) lessons.open(link.lesson, true);
    const { model, prompt, knobs, view: viewing } = link;
    if (viewing.tab !== "write") return stage({ ...viewing, model, text: prompt, knobs }, "link");
    if (!link.messages.length) {
      await replay(link, rootNode(prompt));
      return viewing.view === "training" && training.show(prompt);
    }
    showTab("chat");
    await (await chatTab()).openLink(link);
  });

  const starters = [["New", ""], ...examples].map(([name, example]) =>
    button(name, () => move(() => text.beginWith(example)), { class: "chip" }),
  );
  fill(
    view.root,
    el(".chips.starters", { role: "group", "aria-label": "Begin another text" }, starters),
    writer.layOut(Object.values(buttons), carry.buttons),
    [carry.element, writer.why.element, training.element, branches.element],
  );
  writer.show();
  addEventListener("hashchange", openLink);
  openLink();

  return {
    open,
    /**
     * @param {Staged & Partial<Scene>} scene
     * @param {AbortSignal} signal
     */
    async stage(scene, signal) {
      const given = scene.replay && { ...scene.replay, model: picker.model, knobs: scene.knobs };
      await (given ? replay(given, rootNode(scene.text)) : move(() => text.beginWith(scene.text)));
      if (!given && scene.generate && !signal.aborted) await generate();
      await picker.loaded();
      if (!signal.aborted) await showView(writer, text, { ...scene, shade: scene.shade ?? "surprise" });
      if (!signal.aborted && scene.view === "training") await training.show(scene.text);
      else training.element.open = false;
    },
    capture: () => carry.capture(),
    /**
     * Take over a run that was written elsewhere.
     * @param {string} prompt
     * @param {Pick<RunNode, "model" | "knobs" | "seed" | "sample" | "tokens" | "end">} record
     * @param {number} place of a token to select, if the run has it
     */
    async adopt(prompt, record, place) {
      await move(() => {
        const root = rootNode(prompt);
        /** @type {RunNode} */
        const run = {
          type: "run",
          parent: root.id,
          start: 0,
          batch: newId(),
          id: newId(),
          given: 0,
          forced: 0,
          ...record,
        };
        text.begin([root, run]);
        text.save([run]);
        picker.set(record.model);
      });
      if (text.current.type === "run" && place < record.tokens.length) writer.select(text.current, place);
    },
  };
}
