// How much has been written since the last export, for a page whose work lives in the browser alone.

/** @import {Database} from "./database.js" */
/** @import {Part} from "./records.js" */

/** The setting that holds when the library was last exported, or the reminder put off. */
export const EXPORTED = "exported";
const MUCH = 20_000; // characters: about ten pages

/** @param {Part} part */
function written(part) {
  if (part.type === "text") return [part.insert, ...(part.turn?.messages ?? []).map(({ content }) => content)];
  if (part.type === "run") return part.tokens.map(({ text }) => text);
  if (part.type !== "change" || part.run) return [];
  const { story, turns, entries } = part;
  const notes = (story?.entries ?? entries?.added ?? []).map(({ content }) => content);
  return [story?.prompt ?? "", ...(story?.actions ?? turns?.added ?? []), ...notes];
}

/** @param {Database} database */
export async function hasMuchToExport(database) {
  const since = Number(database.settings.get(EXPORTED) ?? 0);
  let size = 0;
  for (const { id, deleted, updated } of [...database.items.values()]) {
    if (deleted || updated < since) continue;
    for (const part of await database.parts(id)) {
      if (part.id < since * 1000) continue; // ids are microseconds
      for (const text of written(part)) size += text.length;
      if (size > MUCH) return true;
    }
  }
  return false;
}
