// One run: from the server's messages to nodes that are saved as they grow.

/** @import {Hypothesis, Knobs, Node, RunNode, Token} from "../store/records.js" */
/** @import {Tree} from "./tree.js" */
import { follow } from "../shared/server.js";
import { newId } from "../store/records.js";
import { without } from "./replay.js";
import { hasGrammar, startedIn } from "./started.js";

const SAVE_MS = 1000;

/**
 * @typedef {object} RunRequest
 * @property {Node} from
 * @property {number} start how many of its tokens to go on from
 * @property {string} model
 * @property {Knobs} knobs
 * @property {number} [sample]
 * @property {number[]} [forced] tokens to write first
 * @property {number[]} [picked] the places of those that were chosen by hand
 * @property {number[]} [given] tokens from a link, which the server scores first
 * @property {number} [mostTokens]
 * @property {number} [started] from a link; otherwise the tree tells
 * @property {object} [story]
 */

/**
 * @typedef {object} RunListener
 * @property {(message: {text: string, fraction: number}) => void} loading
 * @property {(place: number) => void} waiting
 * @property {(nodes: RunNode[], ticket?: string) => void} started a ticket stops a run that gives its text only at the end
 * @property {() => void} grew
 * @property {(nodes: RunNode[]) => void} save
 * @property {(nodes: RunNode[]) => void} ended also while the page goes away, so it must not wait for anything
 */

/**
 * Aborting the signal ends the run at once, with the text that has arrived.
 * @param {Tree} tree
 * @param {RunRequest} request
 * @param {RunListener} listener
 * @param {AbortSignal} signal
 */
export async function stream(tree, request, listener, signal) {
  const { from, start, model, sample = 0, forced = [], picked = [], given = [] } = request;
  const [earlier] = start ? tree.chain(from).runs : [];
  // Token ids mean something only with the healing that they began with.
  const knobs = without({ ...request.knobs, ...(earlier && { token_healing: earlier.knobs.token_healing }) }, []);
  const goesOn = from.type === "run" && hasGrammar(knobs) && (start || from.started);
  const started = request.started ?? (goesOn ? from.started : startedIn(tree, tree.chain(from).typed, knobs));
  const written = [
    ...tree
      .tokens(from)
      .slice(0, start)
      .map(({ id }) => id),
    ...given,
  ];
  /** @type {RunNode[]} */
  let nodes = [];
  let [began, saved] = [0, 0];
  /** @type {Set<RunNode>} those that show a search's best hypothesis until their text comes */
  const provisional = new Set();

  const marked = (/** @type {Token} */ token, /** @type {number} */ place) =>
    picked.includes(start + place) ? { ...token, picked: true } : token;
  const grew = () => {
    nodes[0].seconds = (performance.now() - began) / 1000;
    listener.grew();
    if (performance.now() - saved < SAVE_MS) return;
    saved = performance.now();
    listener.save(nodes);
  };
  const finish = (/** @type {string} */ reason) => {
    for (const node of nodes) node.end ??= { reason, hidden: 0 };
    if (!nodes.length) return;
    listener.save(nodes);
    listener.ended(nodes);
    nodes = [];
  };

  /** @type {Record<string, (message: any) => void>} */
  const handlers = {
    loading: listener.loading,
    waiting: ({ place }) => {
      began = performance.now();
      listener.waiting(place);
    },
    start: ({ seed, samples, ticket }) => {
      began = performance.now();
      const common = { parent: tree.owner(from, start - 1).id, start, batch: newId(tree.lastId), model, knobs, seed };
      const counts = { given: given.length, forced: forced.length, ...(started && { started }) };
      nodes = Array.from({ length: samples }, (_, index) => ({
        type: "run",
        id: newId(),
        ...common,
        ...counts,
        sample: sample + index,
        tokens: [],
      }));
      listener.save(nodes);
      listener.started(nodes, ticket);
    },
    beams: ({ sample: index, steps }) => {
      const node = nodes[index];
      node.search = [...(node.search ?? []), ...steps];
      if (given.length) return;
      // The search gives its texts only at the end, and Stop hangs up before that.
      node.tokens = bestSoFar(node.search).map(marked);
      provisional.add(node);
      grew();
    },
    tokens: ({ sample: index, tokens }) => {
      const node = nodes[index];
      if (tokens.length && provisional.delete(node)) node.tokens = [];
      for (const token of tokens) node.tokens.push(marked(token, node.tokens.length));
      grew();
    },
    effects: ({ effects }) => Object.assign(nodes[0], { effects }),
    notices: ({ notices }) => {
      nodes[0].notices = notices;
      grew();
    },
    end: ({ samples, seconds, perPass }) => {
      nodes[0].seconds = seconds;
      for (const node of provisional) node.tokens = []; // the search has settled on an empty text
      if (perPass > 1) nodes[0].perPass = perPass;
      for (const [index, { sample: noise, ...end }] of samples.entries()) {
        if (end.reason === "cancelled") end.reason = "by you";
        Object.assign(nodes[index], { sample: noise, end });
      }
    },
  };

  const payload = {
    ...{ model, ...tree.context(from), started, story: request.story, knobs, sample, written, forced },
    ...{ echo: given.length > 0, most_tokens: request.mostTokens, watch_beams: true },
  };
  const leave = () => finish("the page was closed");
  addEventListener("pagehide", leave);
  signal.addEventListener("abort", () => finish("by you"));
  try {
    await follow("write", payload, (/** @type {any} */ message) => handlers[message.type]?.(message), signal);
    finish("cut off");
  } catch (error) {
    // A browser that is about to leave the page drops the connection first.
    if (nodes.length) await new Promise((resolve) => setTimeout(resolve, 300));
    finish("cut off");
    throw error;
  } finally {
    removeEventListener("pagehide", leave);
  }
}

/**
 * The tokens of the best hypothesis of the last step.
 * @param {Hypothesis[][]} search
 */
export function bestSoFar(search) {
  const tokens = [];
  for (let step = search.length - 1, place = 0; step >= 0; place = search[step--][place].parent)
    tokens.push(search[step][place].token);
  return tokens.reverse();
}
