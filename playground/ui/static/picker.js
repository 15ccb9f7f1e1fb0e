// The model picker's status: download progress, then the model's facts.

import { Messages, button, el, fill, progress } from "./dom.js";
import { Channel } from "./server.js";
import { mounted } from "./view.js";

export async function chosenModel() {
  return (await (await mounted("picker")).read()).model ?? "";
}

export default function picker(view) {
  const status = el("p.facts", { role: "status" });
  const messages = new Messages();
  fill(view.root, status, messages.element);
  const channel = new Channel();
  let shown = null;

  const load = messages.guard(async (model, large_download = false) => {
    messages.show();
    fill(status);
    shown = model;
    try {
      await channel.follow("model", { model, large_download }, {
        loading: (message) => fill(status, progress(message)),
        ready: ({ facts, note }) => {
          fill(status, facts);
          messages.show(note ? [note] : []);
        },
        confirm: ({ text }) => fill(status, `${text}. `, button("Download it", () => load(model, true))),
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
