// The page around the tabs: storage, the header's buttons, and which tab is in front.

/** @import {Story} from "../store/records.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, fill } from "../shared/dom.js";
import { Preference } from "../store/preference.js";
import { onShading, shadeBy } from "../text/shading.js";
import { openStorage } from "./keeping.js";
import { Lessons } from "./lessons.js";
import { Library } from "./library.js";

const TABS = ["write", "chat", "compare", "score", "story"];

/**
 * @param {View} view
 * @param {{models: string[], anyModel: boolean, keepsLibrary: boolean, blank: Story}} setup
 */
export default async function shell(view, { models, anyModel, keepsLibrary, blank }) {
  // A Space's frame grows with its content, so there nothing may stick or take its size from the window's.
  document.documentElement.toggleAttribute("data-framed", window.self !== window.top);
  const storage = await openStorage(keepsLibrary, blank);
  const { database, isGuest } = storage;
  anyModel &&= !isGuest;

  const shading = new Preference(database, "shading", "surprise");
  shadeBy(shading.value);
  onShading((scale) => shading.set(scale));

  const front = new Preference(database, "tab", "write");
  const tabButton = (/** @type {string} */ name) => document.getElementById(`${name}-tab-button`);
  const showTab = (/** @type {string} */ name) => tabButton(name)?.click();
  addEventListener("click", ({ target }) => {
    const name = TABS.find((own) => target instanceof Node && tabButton(own)?.contains(target));
    if (name) front.set(name);
  });
  // Gradio starts a tab's script only when the tab is first shown, and a link is opened by Write's.
  const hasLink = () => location.hash.startsWith("#run=");
  addEventListener("hashchange", () => hasLink() && showTab("write"));
  // A tab may have been clicked while the library was opening.
  const clicked = TABS.slice(1).find((name) => tabButton(name)?.ariaSelected === "true");
  showTab(hasLink() ? "write" : (clicked ?? front.value));

  const frontTab = () => TABS.find((name) => tabButton(name)?.ariaSelected === "true") ?? "write";

  const lessons = new Lessons(database, { models, anyModel });
  const library = new Library(storage, showTab);
  const help = el(
    "a.small-button",
    { href: new URL("../help.html", import.meta.url).href, target: "_blank", rel: "noopener" },
    "Help",
  );
  fill(
    view.root,
    el(
      "nav.toolbar",
      { "aria-label": "More" },
      lessons.menu,
      button("Library", () => library.open()),
      help,
    ),
    library.element,
  );
  document.getElementById("desk")?.before(el(".view.banners", {}, storage.banners, lessons.messages.element));
  return { database, isGuest, showTab, frontTab, library, lessons };
}
