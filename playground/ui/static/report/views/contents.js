// A static Space's list of lessons.

import { el } from "../../shared/dom.js";

/** @param {{description: string, pages: [title: string, address: string][]}} section */
export default function contentsView({ description, pages }) {
  const items = pages.map(([title, href]) => el("li", {}, el("a", { href }, title)));
  return el(".contents", {}, el("p", {}, description), el("ol", {}, items));
}
