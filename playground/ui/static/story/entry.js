// One entry of the world info. What few entries need is folded away, and named on the fold where it is in use.

/** @import {Entry} from "../store/records.js" */
import { button, el, fill } from "../shared/dom.js";
import { field, MOST_CHARACTERS, menu, numberField, toggle, update } from "./controls.js";
import { splitKeys } from "./keys.js";

const CASES = [
  ["null", "As the story"],
  ["true", "Must match"],
  ["false", "Any case"],
];

/**
 * @param {() => Entry} current
 * @param {(fields: Partial<Entry>, deletes?: boolean) => void} change
 * @param {() => void} onRemove
 */
export function entryView(current, change, onRemove) {
  /** @type {Partial<Record<"keys" | "secondary_keys" | "anti_keys", HTMLElement>>} */
  const keyFields = {};
  /** @type {(label: string, name: keyof typeof keyFields, placeholder: string) => HTMLElement} */
  const keys = (label, name, placeholder) => {
    const read = () => (current()[name] ?? []).join(", ");
    keyFields[name] = field(label, read, 0, placeholder, (text, deletes) =>
      change({ [name]: splitKeys(text, Boolean(current().patterns)) }, deletes),
    );
    return keyFields[name];
  };
  /** @type {(label: string, name: "constant" | "disabled" | "whole_words" | "match_all") => HTMLElement} */
  const option = (label, name) =>
    toggle(
      label,
      () => Boolean(current()[name]),
      (isOn) => change({ [name]: isOn }),
    );
  /** @type {(label: string, name: "scan_depth" | "scan_characters", range: object) => HTMLElement} */
  const depth = (label, name, range) =>
    numberField(
      label,
      () => current()[name],
      { ...range, empty: "as the story" },
      (value) => change({ [name]: value }),
    );
  // A pattern that was typed first has been split at its commas.
  const setPatterns = (/** @type {boolean} */ patterns) => {
    const typed = Object.entries(keyFields).flatMap(([name, holder]) => {
      const text = holder.querySelector("input")?.value ?? "";
      const stored = current()[/** @type {keyof typeof keyFields} */ (name)] ?? [];
      return text === stored.join(", ") && !patterns ? [] : [[name, splitKeys(text, patterns)]];
    });
    change({ patterns, ...Object.fromEntries(typed) });
  };
  const options = () => [
    el(
      ".form-row",
      {},
      keys("Anti-keys", "anti_keys", "keep it out"),
      numberField(
        "Chance, in percent",
        () => current().probability ?? 100,
        { most: 100, step: "any" },
        (probability) => change({ probability: probability ?? 100 }),
      ),
      menu(
        "Case",
        CASES,
        () => String(current().case_sensitive ?? null),
        (value) => change({ case_sensitive: JSON.parse(value) }),
      ),
    ),
    el(
      ".form-row",
      {},
      depth("Own depth, in turns", "scan_depth", { least: 1 }),
      depth("Or in characters (0 is all)", "scan_characters", { most: MOST_CHARACTERS }),
    ),
    option("Whole words only", "whole_words"),
    option("Secondary keys and anti-keys count only if all occur", "match_all"),
    toggle("Keys may be /patterns/i, or one & another", () => Boolean(current().patterns), setPatterns),
  ];
  // Built when first opened, as a lorebook has hundreds of entries.
  const ontoggle = () => more.open && more.children.length === 1 && more.append(...options());
  const summary = el("summary");
  /** @type {HTMLDetailsElement} */
  const more = el("details.options", { ontoggle }, summary);
  const remove = button("Remove", onRemove, { title: "Undo brings it back" });
  const title = current().other?.comment;
  const element = el(
    ".entry",
    { role: "group" },
    typeof title === "string" && title && el("b.title", {}, title),
    [keys("Keys", "keys", "wolf, Greymane"), keys("Secondary keys", "secondary_keys", "optional")],
    field(
      "Content",
      () => current().content,
      2,
      "",
      (content, deletes) => change({ content }, deletes),
    ),
    el(".switches", {}, option("Constant", "constant"), option("Off", "disabled"), remove),
    more,
  );
  /** @type {{entry?: Entry, place?: number}} */
  let drawn = {};
  return {
    element,
    /**
     * @param {Entry} entry
     * @param {number} place
     */
    draw(entry, place) {
      if (drawn.entry === entry && drawn.place === place) return;
      drawn = { entry, place };
      [element.ariaLabel, remove.ariaLabel] = [`Entry ${place + 1}`, `Remove entry ${place + 1}`];
      fill(summary, foldTitle(entry));
      update(element);
    },
  };
}

/** @param {Entry} entry */
function foldTitle({ anti_keys = [], probability = 100, case_sensitive = null, ...entry }) {
  const inUse = [
    anti_keys.length && "anti-keys",
    probability < 100 && `${probability}% chance`,
    case_sensitive !== null && (case_sensitive ? "case must match" : "any case"),
    (entry.scan_depth ?? entry.scan_characters ?? null) !== null && "own depth",
    entry.whole_words && "whole words",
    entry.match_all && "all must occur",
    entry.patterns && "patterns",
  ].filter(Boolean);
  return inUse.length ? `Options: ${inUse.join(", ")}` : "Options";
}
