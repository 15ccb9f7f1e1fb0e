// The Chat tab. Each answer is a text of its own, which is edited, branched and inspected as on Write.

/** @import {TextNode, Turn} from "../store/records.js" */
/** @import {RunRequest} from "../text/running.js" */
/** @import {Selection} from "../text/writer.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, enable, fill } from "../shared/dom.js";
import { surroundings } from "../shared/views.js";
import { newId, rootNode } from "../store/records.js";
import { Manuscript } from "../text/manuscript.js";
import { textOf } from "../text/tree.js";
import { editorOf } from "../write/editor.js";
import { openDrafts } from "./drafts.js";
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
  const drafts = await openDrafts(database);
  const root = () => text.tree.root(text.current);
  const hasBegun = () => Boolean(root().turn);
  const marked = (/** @type {Selection} */ at) => transcript.mark(at);
  const editor = editorOf(text, NAMES, controls, { drawn, marked, isReady: hasBegun, adjusted });
  const { writer, buttons, move } = editor;
  const transcript = new Transcript(drafts, { select: (...token) => writer.select(...token), resend });
  const rendered = new RenderedPrompt(text, controls);
  let isSending = false;

  // The system message is the open chat's. A change to it is a draft until an answer is written with it.
  const systemDraft = () => (hasBegun() ? `system ${root().id}` : "system");
  const systemNow = () => drafts.get(systemDraft()) ?? root().turn?.system ?? "";
  const message = el("textarea", { rows: 2, "aria-label": "Message", placeholder: "Write a message. Enter sends it." });
  const system = el("textarea", {
    rows: 2,
    "aria-label": "System message",
    placeholder: "If empty, the template's own is used.",
  });
  message.value = drafts.get("message") ?? "";
  message.addEventListener("input", () => drafts.set("message", message.value));
  system.addEventListener("input", () => drafts.set(systemDraft(), system.value));
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send(true);
  });

  /**
   * Store an answer's first node, under the system message that the box shows, and go to it.
   * @param {Omit<Turn, "system">} turn
   * @param {string} start of the answer
   */
  function begin(turn, start = "") {
    /** @type {TextNode} */
    const node = { ...rootNode(start, newId(text.tree.lastId)), turn: { ...turn, system: systemNow() } };
    const draft = systemDraft();
    hasBegun() ? text.tree.add([node]) : text.begin([node]);
    text.go(node);
    return text.save([node]).then(() => drafts.set(draft));
  }

  /**
   * A run under a changed system message is a branch of its own. A token is picked in the chat that it was shown for.
   * @param {RunRequest} request
   */
  function adjusted(request) {
    const { turn } = root();
    if (!turn || turn.system === systemNow() || request.forced) return request;
    const { from, start, sample: _, ...rest } = request;
    begin(turn, text.tree.prompt(from) + textOf(text.tree.tokens(from).slice(0, start)));
    return { ...rest, from: text.current, start: 0 };
  }

  /**
   * @param {() => Omit<Turn, "system">} turn
   * @param {boolean} generates or else the user begins the answer
   * @param {() => void} onSaved
   */
  async function add(turn, generates, onSaved) {
    if (isSending) return;
    isSending = true;
    await move(() => begin(turn()).then(onSaved));
    isSending = false;
    generates ? await editor.generate() : writer.surface.input.focus();
  }

  /** @param {boolean} generates */
  function send(generates) {
    const content = message.value;
    if (!content.trim() || writer.busy || !picker.chats) return;
    const asked = { role: "user", content };
    const turn = () => {
      const { turn: last } = root();
      if (!last) return { messages: [asked] };
      // A message that got no answer gives way, and stays among the branches.
      const isUnanswered = !text.text && last.messages.at(-1)?.role === "user";
      return isUnanswered
        ? { ...last, messages: [...last.messages.slice(0, -1), asked] }
        : { messages: [asked], after: text.current.id };
    };
    add(turn, generates, () => {
      if (message.value.startsWith(content)) message.value = message.value.slice(content.length);
      drafts.set("message", message.value);
    });
  }

  /**
   * @param {Turn} turn
   * @param {() => void} onSaved
   */
  function resend(turn, onSaved) {
    add(() => turn, true, onSaved);
  }

  function beginAnother() {
    if (drafts.get("system") === undefined && systemNow()) drafts.set("system", systemNow());
    text.beginWith("");
  }

  const senders = [
    button("Send", () => send(true), { class: "action primary" }),
    button("Begin the answer myself", () => send(false), { class: "action quiet" }),
  ];
  const fresh = button("New chat", () => move(beginAnother), { class: "action quiet" });
  const composer = el(".sheet.composer", {}, message, el(".actions", {}, senders, el("span.spacer"), fresh));
  const lacking = el(".messages");
  const { generate: _, ...actions } = buttons;
  const [answer, messages, ...lines] = writer.layOut(Object.values(actions), editor.carry.buttons);
  const aboutAnswer = [answer, ...lines, writer.why.element, rendered.element];

  function drawn() {
    transcript.draw(text.tree, text.current);
    rendered.draw();
    if (system.value !== systemNow()) system.value = systemNow();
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
    openLink: writer.messages.guard((/** @type {any} */ link) => {
      const [first, ...rest] = link.messages;
      const hasSystem = first.role === "system" && first.content && rest.length > 0;
      const turn = hasSystem ? { system: first.content, messages: rest } : { system: "", messages: link.messages };
      return editor.replay(link, { ...rootNode(link.prompt), turn });
    }),
  };
}
