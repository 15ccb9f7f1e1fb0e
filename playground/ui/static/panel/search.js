// Finding a knob by its title, its name in code or elsewhere, or its help.

/** @import {View} from "../shared/views.js" */
/** @import {Panel} from "./panel.js" */
import { button, el, fill } from "../shared/dom.js";

/**
 * The knobs whose names hold every word; if there are none, those whose help does.
 * @param {Record<string, {title: string, otherNames: string, help: string, group: string}>} declared
 * @param {string} query
 */
export function matching(declared, query) {
  const plain = (/** @type {string} */ text) => text.toLowerCase().replace(/[-_'’]/g, "");
  const words = plain(query).split(/\s+/);
  const holding = (/** @type {(name: string) => string} */ textOf) =>
    Object.keys(declared).filter((name) => words.every((word) => plain(textOf(name)).includes(word)));
  const namesOf = (/** @type {string} */ name) => `${name} ${declared[name].title} ${declared[name].otherNames}`;
  const byName = holding(namesOf);
  return byName.length ? byName : holding((name) => `${namesOf(name)} ${declared[name].group} ${declared[name].help}`);
}

/**
 * @param {Panel} panel
 * @param {View} view
 * @param {string[]} groups
 */
export function searchBox(panel, view, groups) {
  // A style sheet, as Gradio makes a group's controls only when it first opens.
  const hiding = document.head.appendChild(el("style"));
  const none = el("p.hint", { role: "status" });
  const search = () => {
    const query = box.value.trim();
    const found = matching(panel.declared, query);
    const holds = (/** @type {string} */ group) => found.some((name) => panel.declared[name].group === group);
    const hidden = [
      ...Object.keys(panel.declared).flatMap((name) => (found.includes(name) ? [] : [`#knob-${name}`])),
      ...groups.flatMap((group, index) => (holds(group) ? [] : [`#group-${index}`])),
      ...(found.includes("sampler_order") ? [] : ["#order"]),
    ];
    fill(hiding, query && `${["#extras", ...hidden].join(",")} { display: none !important; }`);
    fill(none, !found.length && "No knob matches.");
    document.documentElement.toggleAttribute("data-searching", Boolean(query));
    view.update(Object.fromEntries(groups.map((group) => [group, { open: Boolean(query) && holds(group) }])));
  };
  const box = el("input", {
    type: "search",
    placeholder: "Find a knob…",
    "aria-label": "Find a knob",
    oninput: search,
  });
  const help = button(
    "Explain",
    () => help.setAttribute("aria-pressed", String(document.documentElement.toggleAttribute("data-explaining"))),
    {
      ...{ "aria-pressed": "false", title: "Show each knob's help" },
    },
  );
  return [el(".toolbar", {}, box, help), none];
}
