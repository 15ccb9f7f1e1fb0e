// Building elements. Strings always become text nodes, so nobody's text is ever read as HTML.

import { Refusal } from "./server.js";

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */
/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? Tag : S} TagOf
 */
/**
 * @template {string} S
 * @typedef {TagOf<S> extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[TagOf<S>] : HTMLElement} ElementFor
 */

/**
 * `el("button.quiet", {onclick}, "Label")`. Children that are null or false are left out.
 * @template {string} S
 * @param {S} selector
 * @param {Attributes} attributes
 * @param {Children} children
 * @returns {ElementFor<S>}
 */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  return /** @type {ElementFor<S>} */ (fill(withAttributes(element, attributes), children));
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Children} children
 */
export function fill(element, ...children) {
  /** @param {Child} child */
  const append = (child) => {
    if (Array.isArray(child)) child.forEach(append);
    else if (child || child === 0) element.append(typeof child === "number" ? String(child) : child);
  };
  element.replaceChildren();
  append(children);
  return element;
}

/**
 * Fill an element anew. The focus goes to the control that has the same `data-key` or label as before.
 * @param {HTMLElement} element
 * @param {Children} children
 */
export function refill(element, ...children) {
  const keyOf = (/** @type {Element} */ control) =>
    control.getAttribute("data-key") ?? control.getAttribute("aria-label") ?? control.textContent;
  const controls = () =>
    /** @type {HTMLElement[]} */ ([
      ...element.querySelectorAll("button, input, select, textarea, summary, [tabindex]"),
    ]);
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  if (!focused || !element.contains(focused)) return void fill(element, children);
  const namesakes = () => controls().filter((control) => keyOf(control) === keyOf(focused));
  const place = namesakes().indexOf(focused);
  fill(element, children);
  (namesakes()[place] ?? namesakes().at(-1) ?? controls()[0])?.focus({ preventScroll: true });
}

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 * @param {Attributes} attributes
 */
export function button(label, onclick, attributes = {}) {
  const element = el("button", { type: "button", class: "small-button", ...attributes }, label);
  element.addEventListener("click", () => element.ariaDisabled !== "true" && onclick());
  return element;
}

/**
 * Not `disabled`, which would throw the keyboard's focus away.
 * @param {HTMLElement} control
 * @param {boolean} isOn
 */
export function enable(control, isOn) {
  if (control.ariaDisabled !== String(!isOn)) control.ariaDisabled = String(!isOn);
}

/**
 * A menu with pairs of value and text.
 * @param {string} label
 * @param {string[][]} choices
 * @param {string} value
 * @param {(value: string) => unknown} onChange
 */
export function select(label, choices, value, onChange) {
  /** @type {HTMLSelectElement} */
  const menu = el(
    "select",
    { "aria-label": label, onchange: () => onChange(menu.value) },
    choices.map(([own, text]) => el("option", { value: own }, text)),
  );
  menu.value = value;
  return menu;
}

/**
 * A button that drops a list of others. It closes on a choice, on Escape, and on a click elsewhere.
 * @param {string} label
 * @param {Children} content
 */
export function dropdown(label, ...content) {
  const summary = el("summary.small-button", {}, label);
  const details = el("details.dropdown", {}, summary, el(".dropped", {}, content));
  const close = () => {
    if (details.contains(document.activeElement)) summary.focus();
    details.open = false;
  };
  details.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  addEventListener("click", (event) => {
    const path = event.composedPath();
    if (details.open && (!path.includes(details) || path.some((part) => part instanceof HTMLButtonElement))) close();
  });
  return details;
}

/** @param {{text: string, fraction?: number}} message */
export function progress({ text, fraction }) {
  return el("span.progress", {}, el("progress", { max: 1, value: fraction, "aria-label": "Progress" }), text);
}

/**
 * What a status line says of a run that waits its turn.
 * @param {number} place
 */
export function waiting(place) {
  return `waiting for the server: you are number ${place} in line`;
}

/** A place for a view's refusals and notices. */
export class Messages {
  element = el(".messages", { role: "alert" });

  /**
   * @param {Children} notices
   * @param {"notice" | "good" | "refusal"} kind
   */
  show(notices = [], kind = "notice") {
    fill(
      this.element,
      notices.map((notice) => el(`p.${kind}`, {}, notice)),
    );
  }

  /**
   * Say what was done, with a button that takes it back.
   * @param {string} news
   * @param {() => unknown} undo
   */
  offerUndo(news, undo) {
    const takeBack = () => {
      this.show();
      undo();
    };
    this.show([[news, " ", button("Undo", takeBack, { "aria-label": `Undo: ${news}` })]], "good");
  }

  /**
   * Wrap an action so that a refusal is shown here.
   * @template {unknown[]} A
   * @param {(...values: A) => unknown} action
   * @returns {(...values: A) => Promise<void>}
   */
  guard(action) {
    return async (...values) => {
      try {
        await action(...values);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.show([error.message], "refusal");
        dispatchEvent(new Event("playground-refusal"));
      }
    };
  }
}
