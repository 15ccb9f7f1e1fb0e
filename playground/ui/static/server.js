// Talking to `ui/routes.py`.

/** A message that is meant for the user. */
export class Refusal extends Error {}

const LOST = "The server did not answer; check that it is running, and try again. Your text is kept.";

/** Pass each message of a feed to `onMessage`. Aborting the signal ends the work on the server. */
export async function follow(feed, payload, onMessage, signal) {
  const lost = () => {
    if (!signal?.aborted) throw new Refusal(LOST);
  };
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(payload), signal };
  const response = await fetch(new URL(`../feed/${feed}`, import.meta.url), request).catch(lost);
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

/** Follows one feed at a time: a new one ends the last. */
export class Channel {
  #controller = null;

  follow(feed, payload, handlers) {
    this.stop();
    this.#controller = new AbortController();
    return follow(feed, payload, (message) => handlers[message.type]?.(message), this.#controller.signal);
  }

  stop() {
    this.#controller?.abort();
  }
}

/** The result of a feed that has just one. */
export async function ask(feed, payload, onOther = () => {}) {
  let result;
  await follow(feed, payload, (message) => (message.type === "result" ? (result = message) : onOther(message)));
  return result;
}
