// A prompt and its tokens on screen. Streaming appends, so an update costs the same at any length.

import { el, fill } from "./dom.js";

export class TokenText {
  element = el(".token-text");
  spans = [];

  show(prompt, tokens, hidden = 0) {
    this.spans = [];
    fill(this.element, el("span.prompt", {}, prompt));
    this.append(tokens);
    this.hideEnd(hidden);
    return this;
  }

  append(tokens) {
    const box = this.element;
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    for (const token of tokens) this.spans.push(box.appendChild(el("span.token", {}, token.text)));
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
  }

  /** Take a stop string, given as a number of characters, off the end. */
  hideEnd(hidden) {
    for (let index = this.spans.length - 1; hidden > 0 && index >= 0; index--) {
      const characters = [...this.spans[index].textContent];
      this.spans[index].textContent = characters.slice(0, Math.max(0, characters.length - hidden)).join("");
      hidden -= characters.length;
    }
  }
}
