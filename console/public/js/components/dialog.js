/** Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back. */

import { h, replace } from "../dom.js";
import { button, field, input, isOffered, offer } from "./controls.js";
import { describe, errorNotice, toast } from "./states.js";

/** @import { Child } from "../dom.js" */

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {() => Promise<unknown>} run The dialog closes once it succeeds, and shows the error if it fails.
 * @property {boolean} [isDangerous]
 * @property {boolean} [staysOpen]
 */

/**
 * @param {string} title
 * @param {Child} body
 * @param {{action?: Action, isWide?: boolean, moreButtons?: Child, footer?: Child}} options The footer never scrolls.
 */
export function openDialog(title, body, { action, isWide, moreButtons, footer } = {}) {
  const problem = h("div", { class: "slot" });
  const submit = h("button", { class: action?.isDangerous ? "danger" : "primary" }, action?.label);
  const close = button(action && !action.staysOpen ? "Cancel" : "Close", () => dialog.close());
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, title),
    h("div", { class: "stack", tabindex: -1 }, body, problem),
    footer && h("div", { class: "footer" }, footer),
    h("div", { class: "row buttons" }, close, moreButtons, action && submit),
  );
  const dialog = h("dialog", { class: isWide && "wide", "aria-label": title }, form);
  dialog.onclose = () => dialog.remove();

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!(action && isOffered(submit))) return;
    offer(submit, false);
    replace(problem);
    try {
      await action.run();
      if (!action.staysOpen) dialog.close();
    } catch (error) {
      if (!dialog.open) return toast(describe(error).message);
      replace(problem, errorNotice(error));
      problem.scrollIntoView({ block: "nearest" });
    } finally {
      offer(submit, true);
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  return { dialog, submit };
}

/**
 * Asks before an action, with room for a comment that is recorded with it.
 * @param {string} title
 * @param {Child} body
 * @param {Omit<Action, "run"> & {run: (comment?: string) => Promise<unknown>, isWide?: boolean}} action
 */
export function askWithComment(title, body, action) {
  const comment = input("", undefined, { autofocus: !action.isWide, spellcheck: "true" });
  const run = () => action.run(comment.value.trim() || undefined);
  const footer = field("Comment (optional)", comment);
  return openDialog(title, body, { action: { ...action, run }, isWide: action.isWide, footer });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
