// Moves version 1 out of localStorage. An entry stays there until its records have been read back from the database.

/** @import {Database} from "./database.js" */
/** @import {Bundle, Story} from "./records.js" */
import { convert, ENTRIES } from "./version-1.js";

const PREFIX = "lm-playground/";

const same = (/** @type {unknown} */ one, /** @type {unknown} */ other) =>
  JSON.stringify(one) === JSON.stringify(other);

/** Whatever of ours is still in localStorage, by name. */
export function leftovers() {
  try {
    const entries = Object.entries(localStorage).filter(([key]) => key.startsWith(PREFIX));
    return Object.fromEntries(entries.map(([key, text]) => [key.slice(PREFIX.length), String(text)]));
  } catch {
    return {}; // a frame may be refused all storage
  }
}

/**
 * Returns a sentence for each entry that could not be moved.
 * @param {Database} database
 * @param {Story} blank
 */
export async function migrate(database, blank) {
  const problems = [];
  for (const [entry, text] of Object.entries(leftovers()).filter(([entry]) => ENTRIES.includes(entry))) {
    let converted;
    try {
      const { version, data } = JSON.parse(text);
      if (version > 1) {
        problems.push("Some of this browser's work was saved by a newer release. It is left untouched.");
        continue;
      }
      converted = convert(entry, data, blank);
    } catch {
      problems.push(
        `What this browser had saved as ${PREFIX}${entry} is damaged. It is left untouched, and the Library's export includes it.`,
      );
      continue;
    }
    const { bundles, settings } = converted;
    // If the disk was full, an earlier page has got this far, and what the user has done since then stands.
    const fresh = Object.entries(settings).filter(([name]) => !database.settings.has(name));
    await Promise.all([
      ...bundles.map((bundle) => store(database, bundle)),
      ...fresh.map(([name, value]) => database.set(name, value)),
    ]);
    if (await readsBack(database, converted)) localStorage.removeItem(PREFIX + entry);
  }
  return [...new Set(problems)];
}

/**
 * @param {Database} database
 * @param {Bundle} bundle
 */
async function store(database, { item, parts }) {
  if (!database.items.has(item.id)) return database.create({ item, parts });
  const known = new Map((await database.parts(item.id)).map((part) => [part.id, part]));
  const missing = parts.filter((part) => !same(part, known.get(part.id)));
  return database.put(item.id, missing);
}

/**
 * @param {Database} database
 * @param {import("./version-1.js").Converted} converted
 */
async function readsBack(database, { bundles, settings }) {
  for (const { item, parts } of bundles) {
    const stored = new Map((await database.storedParts(item.id)).map((part) => [part.id, part]));
    if (!(await database.stored("items", item.id)) || !parts.every((part) => same(part, stored.get(part.id))))
      return false;
  }
  for (const name of Object.keys(settings)) if ((await database.stored("settings", name)) === undefined) return false;
  return true;
}
