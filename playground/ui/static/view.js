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
}

class View {
  #gradio;
  #reads = [];
  #updates = {};

  constructor(gradio) {
    this.#gradio = gradio;
    // Gradio may redraw what is inside its element, so our drawing stands beside it.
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
      this.#gradio.read();
    });
  }

  resolveRead(names, values) {
    const byName = Object.fromEntries(names.map((name, index) => [name, values[index]]));
    for (const resolve of this.#reads.splice(0)) resolve({ ...byName });
  }

  /** Change controls, as in `update({prompt: {value: "Hi"}, Stop: {interactive: false}})`. */
  update(changes) {
    for (const [name, change] of Object.entries(changes)) this.#updates[name] = { ...this.#updates[name], ...change };
    this.#gradio.write();
  }

  takeUpdates(names) {
    const updates = names.map((name) => ({ __type__: "update", ...this.#updates[name] }));
    this.#updates = {};
    return names.length === 1 ? updates[0] : updates;
  }
}
