/** Buttons and fields. Each field has a label that is tied to it. */

import { h } from "../dom.js";

/** @import { Attributes, Child } from "../dom.js" */

/** @typedef {string | readonly [value: string, label: string]} Choice */

let lastId = 0;

export function uniqueId() {
  return `id-${++lastId}`;
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Attributes} attributes
 */
export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);
}

/**
 * Makes a button do nothing for now. Unlike a disabled one it keeps the focus, so its handler has to ask `isOffered`.
 * @param {HTMLButtonElement} control
 * @param {boolean} isAvailable
 */
export function offer(control, isAvailable) {
  control.ariaDisabled = isAvailable ? null : "true";
}

/** @param {HTMLButtonElement} control */
export function isOffered(control) {
  return control.ariaDisabled !== "true";
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  control.id = uniqueId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help);
}

/**
 * @param {string} value
 * @param {(value: string) => void} onInput
 * @param {Attributes} attributes
 */
export function input(value = "", onInput = () => {}, attributes = {}) {
  const control = h("input", { type: "text", value, autocomplete: "off", spellcheck: "false", ...attributes });
  control.oninput = () => onInput(control.value);
  return control;
}

/**
 * A value that is none of the choices is offered too, rather than lost.
 * @param {readonly Choice[]} choices
 * @param {string} value
 * @param {(value: string) => void} onChange
 * @param {Attributes} attributes
 */
export function select(choices, value, onChange = () => {}, attributes = {}) {
  const options = including(choices, [value]).map(([each, label]) => h("option", { value: each }, label));
  const control = h("select", attributes, options);
  control.value = value;
  control.onchange = () => onChange(control.value);
  return control;
}

/**
 * @param {Child} label
 * @param {boolean} isChecked
 * @param {(isChecked: boolean) => void} onChange
 */
export function checkbox(label, isChecked, onChange) {
  const control = h("input", { type: "checkbox", checked: isChecked });
  control.onchange = () => onChange(control.checked);
  return h("label", { class: "check" }, control, h("span", {}, label));
}

/**
 * Any number of the choices, in the order in which they were picked.
 * @param {string} label
 * @param {readonly Choice[]} choices
 * @param {string[]} values
 * @param {(values: string[]) => void} onChange
 * @param {string} [hint]
 */
export function checkboxes(label, choices, values, onChange, hint) {
  const picked = new Set(values);
  const boxes = including(choices, values).map(([value, text]) =>
    checkbox(text, picked.has(value), (isChecked) => {
      if (isChecked) picked.add(value);
      else picked.delete(value);
      onChange([...picked]);
    }),
  );
  const parts = [h("legend", {}, label), h("div", { class: "choices" }, boxes), hint && h("small", {}, hint)];
  return h("fieldset", { class: "field wide" }, parts);
}

/**
 * One of a few choices, as a row of buttons.
 * @param {string} label
 * @param {readonly Choice[]} choices
 * @param {string} value
 * @param {(value: string) => void} onChange
 */
export function segments(label, choices, value, onChange) {
  const name = uniqueId();
  const options = including(choices, []).map(([each, text]) => {
    const radio = h("input", { type: "radio", name, checked: each === value, onchange: () => onChange(each) });
    return h("label", {}, radio, text);
  });
  return h("div", { class: "segments", role: "radiogroup", "aria-label": label }, options);
}

/**
 * A text to take away. Where the browser has no clipboard, as over plain HTTP, the button selects it.
 * @param {string} label
 * @param {string} text
 */
export function copyable(label, text) {
  const control = input(text, undefined, { readonly: true, class: "mono" });
  const copy = button("Copy", async () => {
    control.select();
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Press Ctrl+C";
    }
  });
  return h("div", { class: "entry" }, field(label, control), copy);
}

/**
 * @param {readonly Choice[]} choices
 * @param {string[]} values
 * @returns {(readonly [string, string])[]}
 */
function including(choices, values) {
  const labels = new Map(choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice)));
  for (const value of values) if (!labels.has(value)) labels.set(value, value);
  return [...labels];
}
