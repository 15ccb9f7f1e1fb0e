// The model picker's status: download progress, then the model's facts.

import { Messages, button, el, fill, progress } from "./dom.js";
import { mounted } from "./view.js";

export async function chosenModel() {
  return (await (await mounted("picker")).read()).model ?? "";
}

export default function picker(view) {
  const status = el("p.facts", { role: "status" });
  const messages = new Messages();
  fill(view.root, status, messages.element);
  let shown = null;

  const load = messages.guard(async (model, large_download = false) => {
    messages.show();
    fill(status);
    shown = model;
    try {
      await view.follow({ model, large_download }, (message) => {
        if (message.type === "loading") fill(status, progress(message));
        if (message.type === "ready") fill(status, message.facts);
        if (message.type === "confirm") fill(status, `${message.text}. `, button("Download it", () => load(model, true)));
      });
    } catch (refusal) {
      fill(status);
      shown = null;
      throw refusal;
    }
  });

  async function choose() {
    const model = await chosenModel();
    if (model !== shown) await load(model);
  }

  choose();
  return { choose };
}
