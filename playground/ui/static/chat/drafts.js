// What is typed in a chat's boxes and not yet sent. Each tab has its own, and a new tab takes over a closed one's.

/** @import {Database} from "../store/database.js" */
import { Preference } from "../store/preference.js";
import { THIS_TAB } from "../text/this-tab.js";

const NAME = "chat-drafts";

/** @typedef {Record<string, string>} Texts by the name of their box */

/** @param {Database} database */
export async function openDrafts(database) {
  const own = `${NAME}/${THIS_TAB}`;
  // The lock says that this tab is open. Plain HTTP has none, so there a draft is copied and never taken away.
  navigator.locks?.request(own, { mode: "shared" }, () => new Promise(() => {})).catch(() => {});
  const open = (await navigator.locks?.query().catch(() => undefined))?.held?.map(({ name }) => name);
  const stored = new Preference(database, own, /** @type {Texts} */ ({}));
  const isEmpty = (/** @type {unknown} */ texts) => !Object.values(texts ?? {}).some(Boolean);
  const left = [...database.settings].filter(
    ([name, texts]) => name.startsWith(NAME) && name !== own && !open?.includes(name) && !isEmpty(texts),
  );
  const [name, texts] = left.find(([, texts]) => /** @type {Texts} */ (texts).message) ?? left[0] ?? [];
  if (name && isEmpty(stored.value) && (open || !database.settings.has(own))) {
    stored.set(/** @type {Texts} */ (texts));
    if ((await database.set(own, texts)) && open) database.set(name, {});
  }
  return {
    get: (/** @type {string} */ box) => /** @type {string | undefined} */ (stored.value[box]),
    /**
     * @param {string} box
     * @param {string} [text] none to forget it
     */
    set(box, text) {
      const { [box]: _, ...others } = stored.value;
      stored.set(text === undefined ? others : { ...others, [box]: text });
    },
  };
}

/** @typedef {Awaited<ReturnType<typeof openDrafts>>} Drafts */
