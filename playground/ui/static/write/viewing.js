// What a link or a lesson keeps of a text in Write or Chat: its selected token, its view and its shading.

/** @import {Viewing} from "../shell/scenes.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
/** @import {Writer} from "../text/writer.js" */
import { placeOf } from "../shell/scenes.js";
import { shadeBy } from "../text/shading.js";

/**
 * @param {Writer} writer
 * @param {Manuscript} text
 * @returns {Partial<Viewing>}
 */
export function viewOf({ selection, why, forks: { outcome } }, { tree, current }) {
  const shade = document.documentElement.dataset.shading;
  const shown = { ...why.shown, shade };
  if (why.element.parentElement?.querySelector(".training[open]:not([hidden])")) shown.view ??= "training";
  if (outcome && !shown.view) Object.assign(shown, { view: "forks", outcome });
  if (current.type !== "run") return shown;
  const tokens = tree.tokens(current);
  if (selection === "next") return { ...shown, token: tokens.length + 1 };
  // A token from before the last edit is only text to whoever opens it.
  const isOwn = selection && tree.chain(selection.run).typed === tree.chain(current).typed;
  return isOwn && tokens[selection.place] ? { ...shown, token: selection.place + 1 } : { shade };
}

/**
 * Resolves once the view is drawn. Where nothing was written, a token's text is the one to look inside for.
 * @param {Writer} writer
 * @param {Manuscript} text
 * @param {Viewing} view
 */
export async function showView(writer, { tree, current }, view) {
  const { token, shade } = view;
  if (shade) shadeBy(shade);
  if (current.type !== "run") return writer.why.open(view, typeof token === "string" ? token : undefined);
  const tokens = tree.tokens(current);
  if (token !== null)
    writer.selection = token === tokens.length + 1 ? "next" : { run: current, place: placeOf(tokens, token) };
  await writer.why.open(view);
  if (!view.outcome) return;
  shadeBy("outcome");
  await writer.forks.find(view.outcome);
}
