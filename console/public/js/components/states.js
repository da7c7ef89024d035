/** What is shown in place of content, or beside it: loading, nothing, an error, a notice. */

import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";

/** @import { Child, Children } from "../dom.js" */
/** @import { Tone } from "./marks.js" */

/** @type {Record<number, string>} */
const ADVICE = {
  403: "An admin can give you the right.",
  404: "Check the name: it may have been dropped or renamed.",
  503: "It may pass in a moment.",
};

export function loading(what = "Loading…") {
  return h(
    "div",
    { class: "state loading", role: "status", "data-key": "loading" },
    h("i", { class: "spinner" }),
    what,
  );
}

/**
 * @param {string} title
 * @param {string} advice What to do next, or what will appear here.
 * @param {Child} [action]
 */
export function empty(title, advice, action) {
  const parts = [icon("empty"), h("strong", {}, title), h("p", {}, advice), action];
  return h("div", { class: "state", "data-key": "empty" }, parts);
}

/**
 * @param {unknown} error
 * @param {() => unknown} retry
 */
export function errorState(error, retry) {
  const { message, hint } = describe(error);
  const advice = hint ?? (error instanceof ApiError && ADVICE[error.status]);
  const parts = [icon("incidents"), h("strong", {}, message), h("p", {}, advice), button("Try again", retry)];
  return h("div", { class: "state card failed", role: "alert", "data-key": "error" }, parts);
}

/**
 * @param {Tone} tone
 * @param {Children} children
 */
export function notice(tone, ...children) {
  return h("div", { class: `notice ${tone}`, "data-key": "notice" }, children);
}

/** @param {unknown} error */
export function errorNotice(error) {
  const { message, hint, sqlstate } = describe(error);
  const parts = [
    h("strong", {}, message),
    hint && h("p", {}, hint),
    sqlstate && h("small", {}, `SQLSTATE ${sqlstate}`),
  ];
  return h("div", { class: "notice bad", role: "alert" }, parts);
}

/** @param {unknown} error */
export function staleNotice(error) {
  const text = `This may be out of date. ${describe(error).message}. The console keeps trying.`;
  return h("div", { class: "notice warn", role: "alert", "data-key": "stale" }, text);
}

/** @param {unknown} error */
export function describe(error) {
  const { hint, sqlstate } = error instanceof ApiError ? error : {};
  const message = error instanceof Error ? error.message : String(error);
  // A message may begin with a name, whose case matters.
  return { message: /^(icepilot|\S*[._:/])/.test(message) ? message : sentence(message), hint, sqlstate };
}

/** @param {string} text */
export function toast(text) {
  const element = h("div", { class: "toast" }, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), 6000);
}
