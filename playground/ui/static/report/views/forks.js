// An outcome's probability along a text, as Python's `forks` gives it.

/** @import {ForksRecord} from "../../forks/record.js" */
import { ForksView } from "../../forks/view.js";
import { el } from "../../shared/dom.js";
import { TokenText } from "../../text/token-text.js";

/** @param {{forks: ForksRecord}} section */
export default function forksView({ forks }) {
  const choose = (/** @type {number} */ place) => {
    text.mark("selected", text.spans[place - 1]);
    view.mark(place);
  };
  /** @type {TokenText} */
  const text = new TokenText("Text", (index) => {
    text.select(index);
    view.mark(index + 1);
  });
  /** @type {ForksView} */
  const view = new ForksView(choose);
  text.draw(forks.tokens.map(({ token }) => ({ text: token })));
  for (const [place, span] of text.spans.entries()) {
    span.className = "token";
    span.style.setProperty("--outcome", forks.tokens[place].probability.toFixed(2));
  }
  view.show(forks);
  return [el(".card.text", {}, text.element), el(".card.forks", {}, view.element)];
}
