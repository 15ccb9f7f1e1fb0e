// The shape of stored records, checked before anything from a file or an older release is taken in.

/** @import {Bundle} from "./records.js" */
/** @typedef {(value: any) => boolean} Check */

/** @type {Check} */
const text = (value) => typeof value === "string";
/** @type {Check} */
const number = Number.isFinite;
/** @type {Check} */
const whole = (value) => Number.isSafeInteger(value) && value >= 0;
/** @type {Check} */
const flag = (value) => typeof value === "boolean";
/** @type {Check} */
const object = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
/** @type {(check: Check) => Check} */
const maybe = (check) => (value) => value === undefined || check(value);
/** @type {(check: Check) => Check} */
const orNull = (check) => (value) => value === null || check(value);
/** @type {(check: Check) => Check} */
const listOf = (check) => (value) => Array.isArray(value) && value.every(check);
/** @type {(check: Check) => Check} */
const mapOf = (check) => (value) => object(value) && Object.values(value).every(check);
/** @type {(fields: Record<string, Check>) => Check} */
const shape = (fields) => {
  const checks = Object.entries(fields);
  return (value) => object(value) && checks.every(([name, check]) => check(value[name]));
};
/** @type {(fields: Record<string, Check>) => Record<string, Check>} */
const optional = (fields) => Object.fromEntries(Object.entries(fields).map(([name, check]) => [name, maybe(check)]));

const texts = listOf(text);
export const isKnobs = mapOf(maybe((value) => text(value) || number(value) || flag(value) || texts(value)));
/** @type {Check} */
const best = (value) => Array.isArray(value) && text(value[0]);
const back = listOf((value) => Array.isArray(value) && text(value[0]) && whole(value[1]) && text(value[2]));
const token = shape({
  id: whole,
  back: maybe(back),
  w: maybe(number),
  text,
  ...optional({ label: text, cut: text, lp: number, h: number, q: number, g: number, kl: number, best }),
});
const tokens = listOf(token);
const end = maybe(shape({ reason: text, hidden: whole, edited: maybe(text), met: maybe(number) }));
const entries = listOf(
  shape({
    ...{ keys: texts, secondary_keys: texts, content: text, constant: flag, disabled: flag },
    ...optional({ anti_keys: texts, match_all: flag, probability: number, whole_words: flag, patterns: flag }),
    ...optional({ case_sensitive: orNull(flag), scan_depth: orNull(whole), scan_characters: orNull(whole) }),
  }),
);
const notes = {
  ...{ memory: text, note: text, note_template: text, note_depth: number, scan_depth: number, entries },
  ...optional({ case_sensitive: flag, scan_characters: orNull(whole), placeholders: mapOf(text) }),
};
const study = shape({
  design: shape({ prompts: texts, references: maybe(orNull(texts)) }),
  source: maybe(orNull(text)),
  size: whole,
  texts: listOf(shape({ setting: text, prompt_index: whole, text })),
  report: maybe(shape({ rows: listOf(texts), notices: texts, files: mapOf(text) })),
});
const variant = shape({ x: number, tick: text, series: text, label: text, model: text, knobs: isKnobs });

/** @type {Record<string, Check>} */
const PARTS = {
  text: shape({
    parent: orNull(whole),
    base: whole,
    from: whole,
    to: whole,
    insert: text,
    ...optional({ version: whole, turns: whole, cut: whole, here: flag, reread: flag, restarts: flag }),
    turn: maybe(shape({ system: text, messages: listOf(shape({ role: text, content: text })), after: maybe(whole) })),
  }),
  run: shape({
    ...{ parent: whole, start: whole, batch: whole, model: text, knobs: isKnobs, seed: text, sample: whole },
    ...{ given: whole, forced: whole, tokens, end },
    ...optional({ started: whole, seconds: number, perPass: number, effects: mapOf(listOf(number)), notices: texts }),
    search: maybe(listOf(listOf(shape({ parent: whole, token, score: number })))),
  }),
  change: shape(
    optional({
      story: shape({ prompt: text, actions: texts, ...notes }),
      turns: shape({ at: whole, count: whole, added: texts, head: whole, tail: whole }),
      fields: shape(optional(notes)),
      entries: shape({ at: whole, count: whole, added: entries, ids: maybe(texts) }),
      authors: listOf(number),
      splices: listOf(shape({ from: whole, to: whole, insert: text })),
      unset: texts,
      by: text,
      travel: (value) => value === "undo" || value === "redo",
      run: whole,
    }),
  ),
  comparison: (value) =>
    maybe(study)(value?.study) &&
    shape({ prompt: text, notices: texts, plan: shape({ variants: listOf(variant), seeds: texts, axis: text }) })(
      value,
    ) &&
    listOf(shape({ variant: (place) => whole(place) && place < value.plan.variants.length, seed: text, tokens, end }))(
      value.cells,
    ),
  score: shape({
    ...{ text, model: text, knobs: isKnobs, tokens, notices: texts },
    ...{ perplexity: orNull(number), bitsPerByte: orNull(number), against: maybe(text), watermark: maybe(text) },
  }),
};

/** @type {Record<string, (parts: any[]) => boolean>} */
const KINDS = {
  text: (parts) => parts.length > 0 && parts.every(({ type }) => type === "text" || type === "run"),
  chat: (parts) => KINDS.text(parts),
  story: (parts) => parts[0]?.type === "change" && parts[0].story !== undefined,
  preset: (parts) => parts.length === 0,
  comparison: (parts) => parts[0]?.type === "comparison",
  score: (parts) => parts[0]?.type === "score",
};

/**
 * @param {any} value
 * @returns {value is Bundle}
 */
export function isBundle(value) {
  const item = shape({
    id: text,
    name: text,
    updated: number,
    kind: (kind) => text(kind) && Object.hasOwn(KINDS, kind),
  });
  /** @type {Check} */
  const part = (value) =>
    shape({ id: whole, type: text })(value) && Object.hasOwn(PARTS, value.type) && PARTS[value.type](value);
  if (!shape({ item, parts: listOf(part) })(value) || !KINDS[value.item.kind](value.parts)) return false;
  if (value.item.kind === "preset") return isKnobs(value.item.knobs);
  // Parents come first, so no lineage is broken or goes in a circle.
  const nodes = new Set();
  let last = -1;
  for (const { id, type, parent, turn } of value.parts) {
    const isNode = type === "text" || type === "run";
    if (id <= last || (isNode && parent !== null && !nodes.has(parent))) return false;
    if (turn?.after !== undefined && !nodes.has(turn.after)) return false;
    if (isNode) nodes.add(id);
    last = id;
  }
  return true;
}
