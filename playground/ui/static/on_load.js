// The body of each view's `js_on_load`, where Gradio provides element, props, trigger, watch and server.
// Gradio offers an event only if its name stands here in quotes: 'follow', 'halt', 'read', 'write'.

let view;
watch("value", () => view?.receive());
import(new URL("./playground-static/view.js", document.baseURI))
  .then((module) => module.mount(viewName, { element, props, trigger, server }, setup))
  .then((mounted) => (view = mounted));
