// What the records of patching and of circuits say, as plain data for the views' sentences.

/** @typedef {[source: string, target: string, score: number]} Edge */
/** @typedef {{edges: Edge[], faithfulness: number}} Circuit */
/** @typedef {Record<string, number[]>} Scores by head: induction, previous token, duplicate token */
/** @typedef {"induction" | "previous" | "duplicate" | "directs" | "for" | "against"} Role */
/** @typedef {Map<string, {role: Role, score?: number}>} Roles by head */

const KINDS = /** @type {const} */ (["induction", "previous", "duplicate"]);
// Heads that copy to the answer have middling induction scores too, so only a clear score outweighs a head's edges.
const [CLEAR_SCORE, SOME_SCORE] = [0.6, 0.3];
const [ENOUGH, MOST_AT_FIRST] = [0.6, 35];

/** A share of a gap, which may be negative or more than all of it. */
export const share = (/** @type {number} */ value) =>
  `${value <= -0.005 ? "−" : ""}${Math.abs(100 * value).toFixed(0)}%`;

/** The part that an edge's target belongs to. */
export const nodeOf = (/** @type {string} */ target) => target.replace(/ [qkv]$/, "");

/**
 * Changes of one word that are likely to turn the answer round. Best is to give a rival's last place to the token.
 * @param {string[]} words of the text
 * @param {string} token
 * @param {string[]} rivals the likeliest first
 * @returns {{from: string, to: string, text: string} | null}
 */
export function suggestion(words, token, rivals) {
  const shape = (/** @type {string} */ word) =>
    word
      .replace(/\p{Lu}/gu, "A")
      .replace(/\p{Ll}+/gu, "a")
      .replace(/\d+/g, "0");
  if (!words.includes(token) || !/[\p{L}\d]/u.test(token)) return null;
  const alike = rivals.filter((rival) => rival !== token && shape(rival) === shape(token));
  const present = alike.find((rival) => words.includes(rival));
  const [from, to] = present ? [present, token] : [token, alike[0]];
  return to ? { from, to, text: words.with(words.lastIndexOf(from), to).join("") } : null;
}

/**
 * The first layer after which the last word holds half of the difference, or -1 if it did from the start.
 * @param {number[][]} byWord the effect of patching each layer's input, from the first changed word on
 */
export function arrival(byWord) {
  return (
    Math.max(
      0,
      byWord[byWord.length - 1].findIndex((effect) => effect >= 0.5),
    ) - 1
  );
}

/**
 * The index of the circuit to show first: the smallest that keeps most of the gap, if that can still be read.
 * @param {Circuit[]} circuits the smallest first
 */
export function readable(circuits) {
  const largest = Math.max(
    0,
    circuits.findLastIndex(({ edges }) => edges.length <= MOST_AT_FIRST),
  );
  const enough = circuits.findIndex(({ faithfulness }) => faithfulness >= ENOUGH);
  return enough < 0 ? largest : Math.min(enough, largest);
}

/**
 * What each head of a circuit does, where its scores or its edges tell.
 * @param {Edge[]} edges
 * @param {Scores} scores
 * @returns {Roles}
 */
export function rolesOf(edges, scores) {
  const roles = new Map();
  for (const head of new Set(edges.flatMap(([source, target]) => [source, nodeOf(target)]))) {
    if (!head.startsWith("head")) continue;
    const own = edges.filter(([source]) => source === head);
    const sum = (/** @type {(target: string, score: number) => number} */ part) =>
      own.reduce((total, [, target, score]) => total + part(target, score), 0);
    const all = sum((_, score) => Math.abs(score));
    const toQueries = sum((target, score) => (target.endsWith(" q") ? Math.max(0, score) : 0));
    const toAnswer = sum((target, score) => (target === "logits" ? score : 0));
    const score = Math.max(0, ...(scores[head] ?? []));
    const scored = { role: KINDS[scores[head]?.indexOf(score)], score };
    if (score >= CLEAR_SCORE) roles.set(head, scored);
    else if (toQueries > all / 3) roles.set(head, { role: "directs" });
    else if (Math.abs(toAnswer) > all / 3) roles.set(head, { role: toAnswer > 0 ? "for" : "against" });
    else if (score >= SOME_SCORE) roles.set(head, scored);
  }
  return roles;
}

/**
 * A circuit's nodes in rows: the embedding, each layer that has any, and the logits.
 * @param {Edge[]} edges
 * @returns {{layer: number | null, nodes: string[]}[]}
 */
export function rowsOf(edges) {
  const parts = [...new Set(edges.flatMap(([source, target]) => [source, nodeOf(target)]))]
    .filter((name) => /\d/.test(name))
    .sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
  const layerOf = (/** @type {string} */ name) => Number(name.match(/\d+/));
  const layers = [...new Set(parts.map(layerOf))].sort((one, other) => one - other);
  return [
    { layer: null, nodes: ["embedding"] },
    ...layers.map((layer) => ({ layer, nodes: parts.filter((name) => layerOf(name) === layer) })),
    { layer: null, nodes: ["logits"] },
  ];
}
