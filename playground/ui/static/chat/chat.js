// The Chat tab. Each answer is a text of its own, which is edited, branched and inspected as on Write.

/** @import {Message, TextNode, Turn} from "../store/records.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, enable, fill } from "../shared/dom.js";
import { surroundings } from "../shared/views.js";
import { Preference } from "../store/preference.js";
import { newId, rootNode } from "../store/records.js";
import { Manuscript } from "../text/manuscript.js";
import { editorOf } from "../write/editor.js";
import { RenderedPrompt } from "./rendered-prompt.js";
import { Transcript } from "./transcript.js";

const NAMES = { id: "answer", label: "Answer", placeholder: "Write the start of the answer, then press Continue." };
const NO_TEMPLATE =
  "This model has no chat template, so it can only continue text. Choose an instruct model, or go to Write.";

/** @param {View} view */
export default async function chat(view) {
  const controls = await surroundings();
  const { database, picker } = controls;
  const text = await new Manuscript(database, "chat", "chat").restore("");
  const hasBegun = () => Boolean(text.tree.root(text.current).turn);
  const editor = editorOf(text, NAMES, controls, { drawn, marked: (at) => transcript.mark(at), isReady: hasBegun });
  const { writer, buttons, move } = editor;
  const transcript = new Transcript({ select: (run, place) => writer.select(run, place), resend });
  const rendered = new RenderedPrompt(text, controls);

  const drafts = new Preference(database, "chat-drafts", { message: "", system: "" });
  const box = (/** @type {"message" | "system"} */ name, /** @type {object} */ attributes) => {
    /** @type {HTMLTextAreaElement} */
    const input = el("textarea", { rows: 2, ...attributes });
    input.value = drafts.value[name];
    input.addEventListener("input", () => drafts.set({ ...drafts.value, [name]: input.value }));
    return input;
  };
  const message = box("message", { "aria-label": "Message", placeholder: "Write a message. Enter sends it." });
  const system = box("system", {
    "aria-label": "System message",
    placeholder: "If empty, the template's own is used.",
  });
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send(true);
  });

  /**
   * @param {Omit<Turn, "system">} turn
   * @param {boolean} generates or else the user begins the answer
   */
  async function add(turn, generates) {
    await move(() => {
      /** @type {TextNode} */
      const root = { ...rootNode("", newId(text.tree.lastId)), turn: { ...turn, system: system.value } };
      hasBegun() ? text.tree.add([root]) : text.begin([root]);
      text.go(root);
      text.save([root]);
    });
    generates ? await editor.generate() : writer.surface.input.focus();
  }

  /** @param {boolean} generates */
  function send(generates) {
    const content = message.value;
    if (!content.trim() || writer.busy || !picker.chats) return;
    message.value = "";
    drafts.set({ ...drafts.value, message: "" });
    add({ messages: [{ role: "user", content }], ...(hasBegun() && { after: text.current.id }) }, generates);
  }

  /**
   * @param {Turn} turn
   * @param {Message[]} messages in place of the turn's
   */
  function resend({ after }, messages) {
    add({ messages, ...(after !== undefined && { after }) }, true);
  }

  const senders = [
    button("Send", () => send(true), { class: "action primary" }),
    button("Begin the answer myself", () => send(false), { class: "action quiet" }),
  ];
  const fresh = button("New chat", () => move(() => text.beginWith("")), { class: "action quiet" });
  const composer = el(".sheet.composer", {}, message, el(".actions", {}, senders, el("span.spacer"), fresh));
  const lacking = el(".messages");
  const { generate: _, ...actions } = buttons;
  const [answer, messages, ...lines] = writer.layOut(Object.values(actions), editor.carry.buttons);
  const aboutAnswer = [answer, ...lines, writer.why.element, rendered.element];

  function drawn() {
    transcript.draw(text.tree, text.current);
    rendered.draw();
    for (const part of aboutAnswer) part.hidden = !hasBegun();
    for (const sender of senders) enable(sender, !writer.busy && picker.chats);
    fill(lacking, picker.isReady && !picker.chats && el("p.notice", {}, NO_TEMPLATE));
  }

  fill(
    view.root,
    [lacking, transcript.element, answer, messages, lines, editor.carry.element, composer, writer.why.element],
    [el("details.card", {}, el("summary", {}, "System message"), system), rendered.element, editor.branches.element],
  );
  picker.onChange(drawn);
  writer.show();

  return {
    open: editor.open,
    openLink: writer.messages.guard((/** @type {any} */ link) =>
      editor.replay(link, { ...rootNode(link.prompt), turn: { system: "", messages: link.messages } }),
    ),
  };
}
