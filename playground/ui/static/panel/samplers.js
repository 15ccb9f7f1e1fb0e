// News of the server's custom samplers: a saved file, an error in it, and knobs that this page does not have yet.

/** @import {Panel} from "./panel.js" */
import { button, el, fill, Messages } from "../shared/dom.js";
import { ask } from "../shared/views.js";

const POLL_MS = 1000;

/**
 * @param {Panel} panel
 * @param {{layout: string, watch: boolean}} setup
 */
export function samplerNews(panel, { layout, watch }) {
  const element = el(".sampler-news");
  const [errors, news] = [new Messages(), new Messages()];
  /** @type {{layout: string, code: Record<string, string>, problems: string[]} | undefined} */
  let last;
  let isAsking = false;

  async function check() {
    if (isAsking || document.hidden) return;
    isAsking = true;
    // If the server is away, the next run will say so.
    const now = await ask("samplers", {}).catch(() => last);
    isAsking = false;
    if (JSON.stringify(now) === JSON.stringify(last)) return;
    const changed = Object.keys(now.code).filter((name) => last && last.code[name] !== now.code[name]);
    last = now;
    errors.show(now.problems, "refusal");
    if (now.layout !== layout) {
      news.show([["The custom samplers' knobs have changed. ", button("Show them", () => location.reload())]]);
    } else {
      news.show(changed.length ? [`New code is in use, since ${new Date().toLocaleTimeString()}.`] : [], "good");
    }
    fill(
      element,
      [errors.element, news.element].filter((part) => part.hasChildNodes()),
    );
    if (changed.some((name) => name in panel.knobs)) panel.announce();
  }

  if (layout || watch) {
    check();
    addEventListener("focus", check);
  }
  if (watch) setInterval(check, POLL_MS);
  return element;
}
