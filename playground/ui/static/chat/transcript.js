// The messages before the answer that is being written.

/** @import {Node, RunNode, Turn} from "../store/records.js" */
/** @import {Piece, Tree} from "../text/tree.js" */
/** @import {Selection} from "../text/writer.js" */
/** @import {Drafts} from "./drafts.js" */
import { button, el, fill } from "../shared/dom.js";
import { TokenText } from "../text/token-text.js";
import { commandOf } from "../text/typing.js";

/** @type {Record<string, string>} */
const SPEAKERS = { system: "System", user: "You", assistant: "Model" };

export class Transcript {
  element = el(".transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  #host;
  #drafts;
  /** @type {TokenText[]} */
  #answers = [];
  /** @type {Node | undefined} the first node of the answer that it leads up to */
  #root;

  /**
   * @param {Drafts} drafts
   * @param {{select: (run: RunNode, place: number, pieces: Piece[]) => void, resend: (turn: Turn, onSaved: () => void) => void}} host
   */
  constructor(drafts, host) {
    this.#drafts = drafts;
    this.#host = host;
  }

  /**
   * @param {Tree} tree
   * @param {Node} node
   */
  draw(tree, node) {
    if (this.#root === tree.root(node)) return;
    [this.#root, this.#answers] = [tree.root(node), []];
    const lines = tree.conversation(node).map(({ role, content, node: holder }, place, all) => {
      const turn = holder.type === "text" ? holder.turn : undefined;
      const isAnswer = role === "assistant" && !turn?.messages.some((own) => own.content === content);
      const body = isAnswer ? this.#answer(tree, holder) : el("p.said", {}, content);
      const line = el(`.turn.${Object.hasOwn(SPEAKERS, role) ? role : "user"}`, {}, el("b", {}, SPEAKERS[role]), body);
      const endsItsTurn =
        role === "user" && all[place + 1]?.role !== "user" && turn?.messages.at(-1)?.content === content;
      if (!turn || !endsItsTurn) return line;
      const draft = `edit ${holder.id}`;
      line.append(button("Edit", () => this.#edit(line, turn, draft).focus(), { class: "link" }));
      if (this.#drafts.get(draft) !== undefined) this.#edit(line, turn, draft);
      return line;
    });
    fill(this.element, lines);
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** @param {Selection} selection */
  mark(selection) {
    for (const answer of this.#answers) {
      const isIt = (/** @type {{run?: RunNode, place?: number}} */ { run, place }) =>
        selection !== "next" && selection !== null && run === selection.run && place === selection.place;
      const place = answer.pieces.findIndex(isIt);
      answer.select(place < 0 ? null : place);
    }
  }

  /**
   * @param {Tree} tree
   * @param {Node} node
   */
  #answer(tree, node) {
    const text = new TokenText("An earlier answer", (index) => {
      const { run, place } = text.pieces[index];
      if (run && place !== undefined) this.#host.select(run, place, text.pieces);
    });
    text.draw(tree.pieces(node));
    this.#answers.push(text);
    return text.element;
  }

  /**
   * @param {HTMLElement} line
   * @param {Turn} turn
   * @param {string} draft the name under which the box's text is kept until it is sent
   */
  #edit(line, turn, draft) {
    const [drafts, before] = [this.#drafts, [...line.children]];
    const box = el("textarea", { rows: 3, "aria-label": "Edited message" });
    box.value = drafts.get(draft) ?? turn.messages.at(-1)?.content ?? "";
    const send = () => {
      const messages = [...turn.messages.slice(0, -1), { role: "user", content: box.value }];
      this.#host.resend({ ...turn, messages }, () => drafts.set(draft));
    };
    const cancel = () => {
      drafts.set(draft);
      line.replaceChildren(...before);
    };
    box.addEventListener("input", () => drafts.set(draft, box.value));
    box.addEventListener("keydown", (event) => {
      if (commandOf(event) !== "submit") return;
      event.preventDefault();
      send();
    });
    const tools = [button("Send as a new branch", send), button("Cancel", cancel)];
    fill(line, before[0], el("div", {}, box, el(".toolbar", {}, tools)));
    return box;
  }
}
