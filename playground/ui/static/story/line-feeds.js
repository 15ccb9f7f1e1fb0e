// CRLF in a story that an earlier release imported. A text box cannot hold it, and shows a mark at each line's end.

/** @import {Edit} from "../store/records.js" */
/** @import {StoryLog} from "./story-log.js" */

const plain = (/** @type {string} */ text) => text.replaceAll("\r\n", "\n");

/**
 * The edits that turn each CRLF into a line feed. What a model wrote stays as it is, or it would lose its tokens.
 * @param {StoryLog} log
 * @returns {Edit[]}
 */
export function lineFeedEdits({ turns, authors, notes }) {
  const added = turns.map((turn, place) => {
    if (authors[place] >= 0) return turn;
    return plain(turn.endsWith("\r") && turns[place + 1]?.startsWith("\n") ? turn.slice(0, -1) : turn);
  });
  const fields = Object.entries(notes).flatMap(([name, text]) =>
    typeof text === "string" && text !== plain(text) ? [[name, plain(text)]] : [],
  );
  const entries = notes.entries.map((entry) => ({ ...entry, content: plain(entry.content) }));
  /** @type {Edit[]} */
  const edits = [];
  if (fields.length || entries.some(({ content }, place) => content !== notes.entries[place].content))
    edits.push({ fields: Object.fromEntries(fields), entries: { at: 0, count: entries.length, added: entries } });
  if (added.some((turn, place) => turn !== turns[place]))
    edits.push({ turns: { at: 0, count: turns.length, added, head: 0, tail: 0 }, authors: [...authors] });
  return edits;
}
