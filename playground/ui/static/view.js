// The joint between our scripts and Gradio. `ui/view.py` is its other half.

const views = new Map();

function slot(name) {
  if (!views.has(name)) {
    let resolve;
    views.set(name, { ready: new Promise((done) => (resolve = done)), resolve });
  }
  return views.get(name);
}

/** Resolves once the named view is on the page. */
export function mounted(name) {
  return slot(name).ready;
}

export async function mount(name, gradio, setup) {
  const view = new View(gradio);
  const module = await import(`./${name}.js`);
  view.actions = module.default(view, setup);
  slot(name).resolve(view);
  return view;
}

/** A message from the server that is meant for the user. */
export class Refusal extends Error {}

const LOST = "The server did not answer; check that it is running, and try again. Your text is kept.";

class View {
  #gradio;
  #reads = [];
  #updates = {};
  #stream = null;

  constructor(gradio) {
    this.#gradio = gradio;
    // Gradio redraws what is inside its template on every update, so our drawing stands beside it.
    this.root = document.createElement("div");
    gradio.element.after(this.root);
  }

  act(name) {
    this.actions[name]();
  }

  /** The present values of this view's Gradio controls. */
  read() {
    return new Promise((resolve) => {
      this.#reads.push(resolve);
      this.#gradio.trigger("read");
    });
  }

  resolveRead(names, values) {
    const byName = Object.fromEntries(names.map((name, index) => [name, values[index]]));
    for (const resolve of this.#reads.splice(0)) resolve({ ...byName });
  }

  /** Change controls, as in `update({prompt: {value: "Hi"}, Stop: {interactive: false}})`. */
  update(changes) {
    for (const [name, change] of Object.entries(changes)) this.#updates[name] = { ...this.#updates[name], ...change };
    this.#gradio.trigger("write");
  }

  takeUpdates(names) {
    const updates = names.map((name) => ({ __type__: "update", ...this.#updates[name] }));
    this.#updates = {};
    return names.length === 1 ? updates[0] : updates;
  }

  async call(name, payload) {
    const answer = await this.#gradio.server[name](payload).catch(() => null);
    if (!answer || !("result" in answer)) throw new Refusal(answer?.error ?? LOST);
    return answer.result;
  }

  /** Pass each of the server's messages to `onMessage`. Resolves to false if it was halted. */
  async follow(payload, onMessage) {
    await this.halt();
    const stream = { ticket: `${Date.now()}-${Math.random()}`, read: 0, onMessage, halted: false };
    stream.over = new Promise((resolve, reject) => Object.assign(stream, { resolve, reject }));
    this.#stream = stream;
    this.#gradio.trigger("follow", { ticket: stream.ticket, payload });
    return stream.over;
  }

  /** End the stream, if there is one. */
  async halt() {
    const stream = this.#stream;
    if (!stream) return;
    stream.halted = true;
    // A run that Gradio has not registered yet cannot be cancelled, so wait for its first word.
    if (stream.read) this.#gradio.trigger("halt");
    await stream.over.catch(() => {});
  }

  receive() {
    const stream = this.#stream;
    const lines = this.#gradio.props.value ?? "";
    const header = `"${stream?.ticket}"\n`;
    if (!stream || !lines.startsWith(header)) return;
    if (stream.halted && !stream.read) this.#gradio.trigger("halt");
    const fresh = lines.slice(stream.read || header.length).split("\n").slice(0, -1);
    stream.read = lines.length;
    for (const message of fresh.map((line) => JSON.parse(line))) {
      if (message.type === "error") stream.refusal = new Refusal(message.message);
      else if (message.type === "closed") stream.complete = true;
      else if (!stream.halted) stream.onMessage(message);
    }
  }

  streamClosed() {
    this.receive();
    const stream = this.#stream;
    this.#stream = null;
    if (!stream) return;
    if (stream.halted) stream.resolve(false);
    else if (stream.complete && !stream.refusal) stream.resolve(true);
    else stream.reject(stream.refusal ?? new Refusal(LOST));
  }
}
