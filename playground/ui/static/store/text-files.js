// A worker that sends the server each story, text and chat as plain text. It answers with what went wrong, or "".

/** @import {Change, Item, Node, Part} from "./records.js" */
import { StoryLog } from "../story/story-log.js";
import { Tree } from "../text/tree.js";
import { NAME, partsOf, result } from "./requests.js";

const REST = 10; // times as long as it has worked, so that a long story is written less often
const LONGEST_REST_MS = 30_000;

/** @type {{stale: [string, number][], url: string, headers: Record<string, string>} | null} */
let next = null;
let isWorking = false;

/**
 * A text or a chat is read at its newest node, where the Library opens it.
 * @param {Item} item
 * @param {Part[]} parts
 */
function plainText({ kind }, parts) {
  if (!parts.length) return "";
  if (kind === "story")
    return new StoryLog(/** @type {Change[]} */ (parts.filter(({ type }) => type === "change"))).turns.join("");
  const nodes = /** @type {Node[]} */ (parts);
  const [tree, last] = [new Tree(nodes), nodes[nodes.length - 1]];
  if (kind === "text") return tree.text(last);
  const messages = [...tree.conversation(last), { role: "assistant", content: tree.text(last) }];
  return messages.map(({ role, content }) => `[${role}]\n${content}\n`).join("\n");
}

/** @param {NonNullable<typeof next>} job */
async function write({ stale, url, headers }) {
  const connection = await result(indexedDB.open(NAME));
  const read = (/** @type {string} */ store) => connection.transaction(store).objectStore(store);
  let problem = "";
  for (const [id, seq] of stale) {
    try {
      const item = await result(read("items").get(id));
      if (!item) continue;
      const body = new Blob([plainText(item, await result(read("parts").getAll(partsOf(id))))]);
      const query = new URLSearchParams({ item: id, seq: String(seq) });
      const response = await fetch(`${url}?${query}`, { method: "POST", headers, body });
      if (!response.ok) throw new Error((await response.json()).message);
    } catch (error) {
      problem = `The library is saved, but a text file beside it is out of date: ${/** @type {Error} */ (error).message}`;
    }
  }
  connection.close();
  return problem;
}

self.onmessage = async ({ data }) => {
  next = data;
  if (isWorking) return;
  isWorking = true;
  while (next) {
    const [job, began] = [next, performance.now()];
    next = null;
    postMessage(await write(job).catch(String));
    await new Promise((resolve) => setTimeout(resolve, Math.min(LONGEST_REST_MS, REST * (performance.now() - began))));
  }
  isWorking = false;
};
