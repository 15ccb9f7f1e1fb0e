// What the browser stores, as plain data. These are the records of version 2 on; `docs/storage.md` describes it.

/** @typedef {Record<string, number | boolean | string | string[] | undefined>} Knobs */

/** @typedef {[string, number | number[]][]} ChainState per stage with state; only the server looks inside */

/**
 * @typedef {object} Token
 * @property {number} id
 * @property {string} text the characters that it completed
 * @property {string} [label] the token alone, where that differs
 * @property {number} [size] in bytes, where the text does not tell
 * @property {string} [bytes] in hexadecimal, in a score
 * @property {number} [lp] raw log-probability
 * @property {number} [h] entropy, in nats
 * @property {number} [g] the share of the model's probability that a grammar took away
 * @property {number} [kl] divergence from a second model before it, in nats, in a score
 * @property {number} [w] evidence of a watermark, in nats, in a score
 * @property {number} [q] probability after the knobs
 * @property {string} [cut] the stage that removes it
 * @property {[string, number, string][]} [back] what was taken back at its place: the ban, the first id and the text
 * @property {boolean} [risk] XTC sometimes removes it
 * @property {[string, number]} [best] the likeliest token and its log-probability
 * @property {ChainState} [state] of the sampler chain, after this token
 * @property {number} [drift] Mirostat's state, as earlier releases stored it
 * @property {number} [pull] adaptive-p's, likewise
 * @property {boolean} [picked] chosen by hand
 * @property {boolean} [end] it ended the text
 */

/**
 * A thing in the library. Its content is in its parts, except for a preset's.
 * @typedef {object} Item
 * @property {string} id
 * @property {"text" | "chat" | "story" | "preset" | "comparison" | "score"} kind
 * @property {string} name
 * @property {number} updated
 * @property {boolean} [named] by the user, so that it no longer follows the text
 * @property {boolean} [deleted]
 * @property {Knobs} [knobs]
 */

/**
 * Typed text: the first `base` characters of its parent's text, with `from` to `to` replaced.
 * @typedef {object} TextNode
 * @property {"text"} type
 * @property {number} id
 * @property {number | null} parent
 * @property {number} base
 * @property {number} from
 * @property {number} to
 * @property {string} insert
 * @property {number} [version] in a story, the last change that its runs saw
 * @property {number} [turns] and how many of the turns
 * @property {number} [cut] and how many characters of the last of those, if the runs write inside the story
 * @property {boolean} [here] its runs write at `from`, and what follows is kept
 * @property {boolean} [reread] nobody typed it: a run needed its parent's text as a prompt
 * @property {boolean} [restarts] a grammar begins again after it
 * @property {Turn} [turn] in a chat, what this answer's first node replies to
 */

/** @typedef {{role: string, content: string}} Message */
/** @typedef {{system: string, messages: Message[], after?: number}} Turn `after` is the node of the answer before */
/**
 * `met` is the particles' estimate of the log-probability that the model meets the constraints by itself.
 * @typedef {{reason: string, hidden: number, edited?: string, notes?: ScriptEdits, met?: number}} Ending
 */
/** @typedef {{fields: Partial<Notes>, entries: {at: number, entry: Entry}[]}} ScriptEdits what userscripts changed */
/** @typedef {{parent: number, token: Token, score: number, ended: boolean}} Hypothesis */

/**
 * One sample of one run. It follows the first `start` tokens after the nearest typed text, and is final once it ends.
 * @typedef {object} RunNode
 * @property {"run"} type
 * @property {number} id
 * @property {number} parent
 * @property {number} start
 * @property {number} batch shared by the samples of a run
 * @property {string} model
 * @property {Knobs} knobs
 * @property {string} seed
 * @property {number} sample whose random numbers it drew
 * @property {number} given how many of its tokens came from a link
 * @property {number} forced how many after those were not drawn
 * @property {number} [started] characters at the prompt's end from which its grammar went on
 * @property {Token[]} tokens
 * @property {Ending} [end]
 * @property {number} [seconds]
 * @property {number} [perPass] tokens per pass of the model, if speculation gained any
 * @property {Record<string, [number, number]>} [effects] per stage: steps changed, and mean probability cut
 * @property {string[]} [notices]
 * @property {Hypothesis[][]} [search] per step of a search by beams or particles
 */

/**
 * The optional fields are missing in what an earlier release stored; `docs/stories.md` has their defaults.
 * @typedef {object} Entry
 * @property {string[]} keys
 * @property {string[]} secondary_keys
 * @property {string} content
 * @property {boolean} constant
 * @property {boolean} disabled
 * @property {string[]} [anti_keys]
 * @property {boolean} [match_all]
 * @property {number} [probability]
 * @property {boolean} [whole_words]
 * @property {boolean} [patterns]
 * @property {boolean | null} [case_sensitive]
 * @property {number | null} [scan_depth]
 * @property {number | null} [scan_characters]
 * @property {{comment?: unknown}} [other]
 */

/**
 * @typedef {object} Notes
 * @property {string} memory
 * @property {string} note
 * @property {string} note_template
 * @property {number} note_depth
 * @property {Entry[]} entries
 * @property {number} scan_depth
 * @property {boolean} dynamic
 * @property {boolean} keep_prompt
 * @property {boolean} one_line
 * @property {boolean} whole_sentences
 * @property {boolean} [case_sensitive]
 * @property {number | null} [scan_characters]
 * @property {Record<string, string>} [placeholders]
 * @property {object} [other]
 */

/** @typedef {Notes & {name?: string, prompt: string, actions: string[]}} Story */

/**
 * Replaces `count` turns, from `at` on, keeping `head` characters of the first and `tail` of the last.
 * @typedef {{at: number, count: number, added: string[], head: number, tail: number}} TurnSplice
 */

/**
 * @typedef {object} Edit
 * @property {TurnSplice} [turns]
 * @property {Partial<Notes>} [fields]
 * @property {{from: number, to: number, insert: string}[]} [splices] `turns` in detail, if it leaves text between them
 * @property {string[]} [unset] fields that go back to having no value, which JSON could not say otherwise
 * @property {number[]} [authors] of the added turns, where they do not follow from the rest
 * @property {{at: number, count: number, added: Entry[], ids?: string[]}} [entries]
 */

/**
 * A line of a story's log. The first has the whole story; `run` is the node that wrote a turn.
 * `by` names the tab that made it. A `travel` with `by` spells out its edit; one without takes the last of any tab's.
 * @typedef {Edit & {type: "change", id: number, story?: Story, travel?: "undo" | "redo", run?: number, by?: string}} Change
 */

/** @typedef {{x: number, tick: string, series: string, label: string, model: string, knobs: Knobs}} Variant */
/** @typedef {{variants: Variant[], seeds: string[], axis: string, joined: boolean, notices: string[]}} Plan */
/** @typedef {{variant: number, seed: string, tokenizer: string, tokens: Token[], end?: Ending, sample?: number}} Cell */
/**
 * With many prompts, in place of a comparison's cells. `analysis/study_design.py` has all the fields.
 * @typedef {object} Study
 * @property {{prompts: string[], references: string[] | null}} design
 * @property {string | null} [source] the name of the prompts' file; null if they were typed
 * @property {number} size how many texts make it whole
 * @property {{setting: string, prompt_index: number, text: string}[]} texts
 * @property {{rows: string[][], notices: string[], files: Record<string, string>}} [report]
 */
/** @typedef {{type: "comparison", id: number, prompt: string, plan: Plan, cells: Cell[], notices: string[], study?: Study}} Comparison */

/**
 * @typedef {object} Score
 * @property {"score"} type
 * @property {number} id
 * @property {string} text
 * @property {string} model
 * @property {string} [watermark] the finding, if a key was given
 * @property {string} [against] a second model, from which the tokens have their divergence
 * @property {Knobs} knobs
 * @property {Token[]} tokens
 * @property {number | null} perplexity
 * @property {number | null} bitsPerByte
 * @property {boolean} finished
 * @property {string[]} notices
 */

/** @typedef {TextNode | RunNode} Node */
/** @typedef {Node | Change | Comparison | Score} Part */
/** @typedef {{item: Item, parts: Part[]}} Bundle */

export const VERSION = 2;

/**
 * The sampler chain's state after a token, whichever release stored it.
 * @param {Token | undefined} token
 * @returns {ChainState}
 */
export function stateAfter(token) {
  if (token?.drift) return [["mirostat_tau", token.drift]];
  return token?.pull ? [["adaptive_target", token.pull]] : (token?.state ?? []);
}

/** @param {number} time in milliseconds; one before 2001 is no clock's */
export const isDate = (time) => time > 1e12;

let lastId = 0;

/**
 * An id for a part. Ids rise with time, and two tabs are unlikely to take the same.
 * @param {number} after one that it must exceed, as a clock may have been set back
 */
export function newId(after = 0) {
  lastId = Math.max(lastId + 1, after + 1, Date.now() * 1000) + Math.floor(Math.random() * 500);
  return lastId;
}

/**
 * @param {Item["kind"]} kind
 * @param {string} name
 * @returns {Item}
 */
export function newItem(kind, name) {
  return { id: crypto.getRandomValues(new Uint32Array(3)).join("-"), kind, name, updated: Date.now() };
}

/**
 * @param {string} text
 * @returns {TextNode}
 */
export function rootNode(text, id = newId()) {
  return { type: "text", id, parent: null, base: 0, from: 0, to: 0, insert: text };
}

/** @param {string} text */
export function titleOf(text) {
  return [...text.slice(0, 400).replace(/\s+/g, " ").trim()].slice(0, 70).join("");
}
