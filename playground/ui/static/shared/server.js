// Talking to `server/page/routes.py`.

import { withSecrets } from "./secrets.js";

/** A message that is meant for the user. */
export class Refusal extends Error {}

const LOST = "The server did not answer; check that it is running, and try again. Your text is kept.";

/** Tells this browser's requests from its neighbours', so that each gets a fair share. Its tabs have one name. */
const VISITOR = (() => {
  const fresh = crypto.getRandomValues(new Uint32Array(4)).join("-");
  try {
    localStorage["playground-visitor"] ??= fresh;
    return localStorage["playground-visitor"];
  } catch {
    return fresh;
  }
})();

const TOKEN = "playground-token"; // in localStorage, which unlike a cookie is closed to the host's other ports
let token = "";

/** @returns {Record<string, string>} */
const tokenHeader = () => (token ? { "X-Playground-Token": token } : {});

/** @param {string} route */
export function libraryRequest(route) {
  return { url: new URL(`../../api/library/${route}`, import.meta.url).href, headers: tokenHeader() };
}

/**
 * @param {string} route
 * @param {object} payload
 */
export async function askLibrary(route, payload) {
  const lost = () => {
    throw new Refusal("The server does not answer.");
  };
  const { url, headers } = libraryRequest(route);
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(payload) }).catch(lost);
  const answer = await response.json().catch(lost);
  if (!response.ok) throw new Refusal(answer.message ?? "This server keeps no library.");
  return answer;
}

/**
 * Take the token out of the address bar, or else use the remembered one. Only one that works is remembered.
 * @returns {Promise<string>} the library's folder, or "" if this page may not use it
 */
export async function enter() {
  const given = location.hash.match(/^#token=([\w-]*)/)?.[1];
  if (given !== undefined) history.replaceState(history.state, "", location.pathname + location.search);
  let remembered;
  try {
    remembered = localStorage[TOKEN];
  } catch {} // a frame may be refused all storage
  for (token of [given, remembered].filter(Boolean)) {
    const owner = await askLibrary("enter", {}).catch(() => null);
    if (!owner) continue;
    token = owner.token;
    try {
      localStorage[TOKEN] = token;
    } catch {} // it then lasts as long as the page
    return owner.folder;
  }
  token = "";
  return "";
}

/** In a frame on huggingface.co, the page around us holds the visitor's GPU quota token. Gradio sets the flag. */
function quotaHeaders() {
  if (!window.supports_zerogpu_headers) return null;
  const { port1, port2 } = new MessageChannel();
  parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data);
    setTimeout(resolve, 2000);
  }).finally(() => port1.close());
}

/**
 * Jupyter's proxy goes on reading a response that the browser has hung up on. So under a path prefix a stream has a
 * secret name, by which an abort ends it. Returns the header with that name.
 * @param {AbortSignal | undefined} signal
 * @returns {Record<string, string>}
 */
function nameForHangingUp(signal) {
  const url = new URL("../../api/hang-up", import.meta.url);
  if (!signal || url.pathname === "/playground/api/hang-up") return {};
  const name = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "X-Playground-Stream": name, "X-Playground-Visitor": VISITOR };
  signal.addEventListener("abort", () => fetch(url, { method: "POST", headers }).catch(() => {}), { once: true });
  return headers;
}

/** @typedef {{asked: Record<string, any>, messages: any[]}} Answer */

/** @type {((stream: string, request: Record<string, any>) => Answer[]) | null} */
let findStored = null;

/**
 * In a saved file, let stored answers stand in for the server.
 * @param {NonNullable<typeof findStored>} find
 */
export function answerFrom(find) {
  findStored = find;
}

/** Whether this is a saved file, which has no model. */
export const isSaved = () => findStored !== null;

/**
 * What a saved file was asked that agrees with this request; null on the page, where anything can be asked.
 * @param {string} stream
 * @param {object} request
 */
export function storedRequests(stream, request) {
  return findStored?.(stream, request).map(({ asked }) => asked) ?? null;
}

/** @type {(stream: string, request: object) => boolean} */
export const canAsk = (stream, request) => storedRequests(stream, request)?.length !== 0;

/**
 * The latest analyses of positions, for "Save as HTML". Any request that may spend GPU quota is one.
 * @type {{stream: string, payload: Record<string, any>, messages: any[], size: number}[]}
 */
export const analyses = [];
const ANALYSES_SIZE = 30e6; // characters

/** Pass each message of a stream to `onMessage`. Aborting the signal ends the work on the server. */
export async function follow(stream, payload, onMessage, signal) {
  if (findStored) {
    const [answer] = await findStored(stream, payload); // later, as from a server
    if (!answer) throw new Refusal("This was not worked out before the file was saved.");
    return signal?.aborted ? undefined : structuredClone(answer.messages).forEach(onMessage);
  }
  if (payload.may_spend === undefined || stream === "inspect") return followServer(stream, payload, onMessage, signal);
  const messages = [];
  const take = (message) => {
    if (message.type !== "loading" && message.type !== "progress") messages.push(message);
    onMessage(message);
  };
  await followServer(stream, payload, take, signal);
  if (signal?.aborted || messages.some(({ type, costs }) => costs || type === "costs")) return;
  const entry = JSON.stringify({ stream, payload, messages });
  analyses.push({ ...JSON.parse(entry), size: entry.length });
  while (analyses.reduce((sum, { size }) => sum + size, 0) > ANALYSES_SIZE) analyses.shift();
}

async function followServer(stream, payload, onMessage, signal) {
  const lost = () => {
    if (!signal?.aborted) throw new Refusal(LOST);
  };
  const headers = {
    ...(await quotaHeaders()),
    ...nameForHangingUp(signal),
    ...tokenHeader(),
    "X-Playground-Visitor": VISITOR,
    "X-Gradio-User": "app", // or ZeroGPU words its quota messages for a program
    "Content-Type": "application/json",
    Accept: "text/event-stream", // or Jupyter's proxy holds the response back until it has ended
  };
  const request = { method: "POST", headers, body: withSecrets(payload), signal };
  const response = await fetch(new URL(`../../api/${stream}`, import.meta.url), request).catch(lost);
  if (!response) return;
  if (!response.ok) throw new Refusal((await response.json().catch(() => null))?.message ?? LOST);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const chunk = await reader.read().catch(lost);
    if (!chunk || chunk.done || signal?.aborted) return lost();
    const events = (pending + chunk.value).split("\n\n");
    pending = events.pop();
    for (const message of events.flatMap((event) => JSON.parse(event.slice("data: ".length)))) {
      if (message.type === "closed") return;
      if (message.type === "refusal") throw new Refusal(message.text);
      onMessage(message);
    }
  }
}

/** Follows one stream at a time: a new one ends the last. */
export class Channel {
  #controller = null;

  follow(stream, payload, handlers) {
    this.stop();
    this.#controller = new AbortController();
    return follow(stream, payload, (message) => handlers[message.type]?.(message), this.#controller.signal);
  }

  stop() {
    this.#controller?.abort();
  }
}

/** The result of a stream that has just one. */
export async function ask(stream, payload, onOther = () => {}) {
  let result;
  await follow(stream, payload, (message) => (message.type === "result" ? (result = message) : onOther(message)));
  return result;
}
