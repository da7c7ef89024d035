/** Fields that each edit one key of a table of the config, in place. So a key without a field is never touched. */

import { button, checkbox, checkboxes, field, input, select } from "../../components/controls.js";
import { row } from "../../components/layout.js";
import { aside } from "../../components/marks.js";
import { notice } from "../../components/states.js";
import { h, replace } from "../../dom.js";
import { listOf, settingsOf, textsOf } from "./settings.js";

/** @import { Choice } from "../../components/controls.js" */
/** @import { Child } from "../../dom.js" */

export class Form {
  /** @type {Set<string>} */
  #known = new Set();
  #settings;
  #onChange;

  /**
   * @param {Api.Settings} settings
   * @param {() => void} onChange
   */
  constructor(settings, onChange) {
    this.#settings = settings;
    this.#onChange = onChange;
  }

  /** @param {string} key */
  get(key) {
    this.#known.add(key);
    return this.#settings[key];
  }

  /**
   * @param {string} key
   * @param {Api.Json} value An empty one takes the key out, so that it has its default.
   */
  set(key, value) {
    const isEmpty = value === null || value === "" || (typeof value === "object" && !Object.keys(value).length);
    if (isEmpty) delete this.#settings[key];
    else this.#settings[key] = value;
    this.#onChange();
  }

  /** @param {string} key */
  within(key) {
    const inner = settingsOf(this.get(key));
    return new Form(inner, () => this.set(key, inner));
  }

  /** @type {(key: string, label: string, placeholder: string, hint?: string) => HTMLElement} */
  text(key, label, placeholder, hint) {
    const control = input(String(this.get(key) ?? ""), (text) => this.set(key, text.trim()), { placeholder });
    return field(label, control, hint);
  }

  /**
   * What is no number is kept as typed, and stops the form: dropping it would lift a limit.
   * @type {(key: string, label: string, placeholder: string, hint?: string) => HTMLElement}
   */
  number(key, label, placeholder, hint) {
    /** @param {string} text */
    const set = (text) => this.set(key, /^\d+(\.\d+)?$/.test(text.trim()) ? Number(text) : text.trim());
    const attributes = {
      placeholder,
      inputmode: "decimal",
      pattern: "\\s*\\d+(\\.\\d+)?\\s*",
      title: "A number, such as 1000",
    };
    return field(label, input(String(this.get(key) ?? ""), set, attributes), hint);
  }

  /** @type {(key: string, label: string, choices: Choice[], hint?: string) => HTMLElement} */
  choice(key, label, choices, hint) {
    const control = select(choices, String(this.get(key) ?? ""), (value) => this.set(key, value));
    return field(label, control, hint);
  }

  /** @type {(key: string, label: string, choices: Choice[], hint?: string) => HTMLElement} */
  several(key, label, choices, hint) {
    return checkboxes(label, choices, textsOf(this.get(key)), (values) => this.set(key, values), hint);
  }

  /** @type {(key: string, label: string, byDefault: boolean, hint: string) => HTMLElement} */
  flag(key, label, byDefault, hint) {
    /** @param {boolean} isOn */
    const set = (isOn) => this.set(key, isOn === byDefault ? null : isOn);
    return checkbox([label, aside(hint)], Boolean(this.get(key) ?? byDefault), set);
  }

  /** @type {(key: string, noun: string, label: string, placeholder: string) => HTMLElement} */
  texts(key, noun, label, placeholder) {
    const items = textsOf(this.get(key)).map((text) => ({ text }));
    const save = () =>
      this.set(
        key,
        items.map(({ text }) => text ?? ""),
      );
    return tableList(items, noun, save, (form) => required(form.text("text", label, placeholder)));
  }

  /**
   * A table whose keys are the user's, such as columns with their masks. `fields` edits `name` and `value`.
   * @type {(key: string, noun: string, fields: (form: Form) => HTMLElement[]) => HTMLElement}
   */
  pairs(key, noun, fields) {
    const items = Object.entries(settingsOf(this.get(key))).map(([name, value]) => ({ name, value }));
    const save = () => {
      // Of two with one name, only the last would be saved.
      for (const [at, entry] of [...list.querySelectorAll("li")].entries()) {
        const isRepeated = items.findIndex(({ name }) => name === items[at]?.name) < at;
        entry.querySelector("input")?.setCustomValidity(isRepeated ? "This is listed twice." : "");
      }
      this.set(key, Object.fromEntries(items.map(({ name, value }) => [name ?? "", value ?? ""])));
    };
    const list = tableList(items, noun, save, (form) => fields(form).map(required));
    return list;
  }

  /** @type {(key: string, noun: string, fields: (form: Form) => Child) => HTMLElement} */
  tables(key, noun, fields) {
    const items = listOf(this.get(key)).map(settingsOf);
    return tableList(items, noun, () => this.set(key, items), fields);
  }

  /** Names the keys that have no field, so it is called after the others. */
  rest() {
    const keys = Object.keys(this.#settings).filter((key) => !this.#known.has(key));
    return (
      keys.length > 0 && notice("info", `This form has no field for ${keys.join(", ")}. Saving keeps it as it is.`)
    );
  }
}

/** @param {HTMLElement} field */
export function required(field) {
  field.querySelector("input, select")?.setAttribute("required", "");
  return field;
}

/**
 * Edits a list of tables in place.
 * @param {Api.Settings[]} items
 * @param {string} noun What one is called.
 * @param {() => void} onChange
 * @param {(form: Form) => Child} fields
 * @param {boolean} isOrdered
 */
export function tableList(items, noun, onChange, fields, isOrdered = false) {
  const list = h("ol", { class: isOrdered ? "entries ordered" : "entries" });
  const add = button(`Add ${noun}`, () => {
    items.push({});
    redraw();
    /** @type {HTMLElement | null | undefined} */ (list.lastElementChild?.querySelector("input, select"))?.focus();
  });

  function redraw() {
    replace(list, items.map(entry));
    onChange();
  }

  /** @type {(from: number, to: number, label: string) => HTMLElement} */
  function mover(from, to, label) {
    const move = () => {
      items.splice(to, 0, ...items.splice(from, 1));
      redraw();
      const buttons = [...(list.children[to]?.querySelectorAll("button") ?? [])].filter((it) => !it.disabled);
      (buttons.find((it) => it.textContent === label) ?? buttons[0])?.focus();
    };
    const name = `Move ${noun} ${from + 1} ${label.toLowerCase()}`;
    return button(label, move, { class: "small", disabled: !items[to], "aria-label": name });
  }

  /** @type {(item: Api.Settings, at: number) => HTMLElement} */
  function entry(item, at) {
    const form = new Form(item, onChange);
    const name = `${noun} ${at + 1}`;
    const remove = () => {
      items.splice(at, 1);
      redraw();
      add.focus();
    };
    const buttons = row(
      isOrdered && [mover(at, at - 1, "Up"), mover(at, at + 1, "Down")],
      button("Remove", remove, { class: isOrdered && "small", "aria-label": `Remove ${name}` }),
    );
    const group = h("fieldset", { class: "fields", "aria-label": name }, fields(form), form.rest());
    return h(
      "li",
      {},
      isOrdered ? [h("div", { class: "spread" }, h("h3", {}, name), buttons), group] : [group, buttons],
    );
  }

  replace(list, items.map(entry));
  return h("div", { class: "list" }, list, add);
}
