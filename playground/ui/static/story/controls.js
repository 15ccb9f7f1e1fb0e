// The boxes and switches beside a story. Each follows its value in place, so that focus and caret stay where they are.

import { el, fill, select } from "../shared/dom.js";
import { placeAfter } from "../text/merging.js";
import { difference } from "../text/typing.js";

const MOST_TURNS = 10_000;
export const MOST_CHARACTERS = 100_000_000;

/** @type {WeakMap<Element, () => void>} */
const updaters = new WeakMap();

/**
 * Bring the controls inside an element up to date.
 * @param {Element} element
 */
export function update(element) {
  for (const control of element.querySelectorAll("input, textarea, select")) updaters.get(control)?.();
}

/**
 * What the user typed stays as it is, even if it is stored in a tidier form, until the value changes elsewhere.
 * @template T
 * @param {HTMLElement} control
 * @param {() => T} read
 * @param {(value: T) => void} show
 * @param {() => void} onInput
 */
function bind(control, read, show, onInput) {
  let [known, isTyping] = [read(), false];
  show(known);
  updaters.set(control, () => {
    if (isTyping || read() === known) return;
    known = read();
    show(known);
  });
  control.addEventListener("input", () => {
    isTyping = true;
    onInput();
    [known, isTyping] = [read(), false];
  });
}

/**
 * @param {string} label
 * @param {() => string} read
 * @param {number} rows 0 for a single line
 * @param {string} placeholder
 * @param {(value: string, deletes: boolean) => void} onChange
 */
export function field(label, read, rows, placeholder, onChange) {
  const control = rows ? el("textarea", { rows }) : el("input", { type: "text" });
  Object.assign(control, { placeholder, ariaLabel: label });
  let length = 0;
  const show = (/** @type {string} */ value) => {
    const { value: old, selectionStart, selectionEnd } = control;
    control.value = value;
    length = control.value.length;
    if (document.activeElement !== control) return;
    const edits = [difference(old, control.value, Infinity)];
    control.setSelectionRange(placeAfter(selectionStart ?? 0, edits), placeAfter(selectionEnd ?? 0, edits));
  };
  bind(control, read, show, () => {
    onChange(control.value, control.value.length <= length);
    length = control.value.length;
  });
  return el("label.field", {}, el("span", {}, label), control);
}

/**
 * @param {string} label
 * @param {() => number | null | undefined} read
 * @param {{least?: number, most?: number, step?: "any", empty?: string}} range `empty` says what no number means
 * @param {(value: number | null) => void} onChange
 */
export function numberField(label, read, { least = 0, most = MOST_TURNS, step, empty = "" }, onChange) {
  const control = el("input", { type: "number", min: least, max: most, step: step ?? 1, "aria-label": label });
  Object.assign(control, { required: !empty, placeholder: empty });
  const problem = el("span.problem", { role: "alert" });
  const wanted = `Give a ${step ? "" : "whole "}number from ${least} to ${most.toLocaleString("en")}.`;
  const mark = (/** @type {boolean} */ valid) => {
    control.ariaInvalid = String(!valid);
    fill(problem, !valid && `${wanted} Until then, it stays ${read() ?? "empty"}.`);
  };
  const show = (/** @type {number | null | undefined} */ value) => {
    control.value = String(value ?? "");
    mark(true);
  };
  bind(control, read, show, () => {
    mark(control.validity.valid);
    if (control.validity.valid) onChange(control.value ? control.valueAsNumber : null);
  });
  return el("label.field", {}, el("span", {}, label), control, problem);
}

/**
 * @param {string} label
 * @param {() => boolean} read
 * @param {(checked: boolean) => void} onChange
 */
export function toggle(label, read, onChange) {
  const box = el("input", { type: "checkbox" });
  const show = (/** @type {boolean} */ checked) => Object.assign(box, { checked });
  bind(box, read, show, () => onChange(box.checked));
  return el("label.switch", {}, box, label);
}

/**
 * @param {string} label
 * @param {string[][]} choices
 * @param {() => string} read
 * @param {(value: string) => void} onChange
 */
export function menu(label, choices, read, onChange) {
  const control = select(label, choices, read(), () => {});
  const show = (/** @type {string} */ value) => Object.assign(control, { value });
  bind(control, read, show, () => onChange(control.value));
  return el("label.field", {}, el("span", {}, label), control);
}
