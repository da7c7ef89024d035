/** Edits one section. What isn't saved is kept while the reader looks at other pages. */

import { api } from "../../api.js";
import { button, isOffered, offer } from "../../components/controls.js";
import { disclosure, pageHeader, row } from "../../components/layout.js";
import { empty, notice } from "../../components/states.js";
import { h } from "../../dom.js";
import { plural } from "../../format.js";
import { loadOnce } from "../../live.js";
import { go, href } from "../../router.js";
import { differenceTable, review } from "./review.js";
import { sectionForm } from "./sections.js";
import { differences, sectionOf, titleOf } from "./settings.js";

/** @type {Map<string, {base: Api.Json, value: Api.Json}>} By section. `base` is what was in force when it began. */
export const drafts = new Map();

window.addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

/** @param {import("../../router.js").Visit} visit */
export function editorPage({ item: name, session, query }) {
  const body = loadOnce(api.config, (config) => {
    const mayBeNew = /^(groups|guards)\../.test(name) && (query.has("new") || drafts.has(name));
    if (sectionOf(config, name) || mayBeNew) return editor(name, config, session.may_configure);
    return empty("There is no such section", "It may have been removed. The list of groups can make a new one.");
  });
  return [pageHeader(titleOf(name), { parent: ["Groups", href("groups")] }), body];
}

/**
 * @param {string} name
 * @param {Api.Config} config
 * @param {boolean} mayEdit
 */
function editor(name, config, mayEdit) {
  const section = sectionOf(config, name);
  const draft = drafts.get(name) ?? { base: section?.value ?? null, value: structuredClone(section?.value ?? {}) };
  const state = h("span", { role: "status" });
  const submit = h("button", { class: "primary" }, "Replay and save…");
  const discard = button("Discard", () => isOffered(discard) && forget(name, Boolean(section)));

  function update() {
    const changes = differences(draft.base, draft.value).length;
    if (changes) drafts.set(name, draft);
    else drafts.delete(name);
    const text = changes ? plural(changes, "unsaved change") : section ? "No changes" : "Not saved yet";
    if (state.textContent !== text) state.textContent = text;
    for (const control of [submit, discard]) offer(control, changes > 0 || !section);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!isOffered(submit)) return;
    review({
      title: `Save ${name}`,
      label: "Save",
      changes: () => ({ [name]: draft.value }),
      bases: { [name]: draft.base },
      onSaved: () => forget(name, true),
    });
  }

  update();
  const fields = h("fieldset", { class: "stack", disabled: !mayEdit }, sectionForm(name, draft.value, config, update));
  const bar = mayEdit && h("div", { class: "save-bar spread" }, state, row(discard, submit));
  return [
    !mayEdit && notice("info", "You may only look. A change takes an admin, and of a key the scope policies:write."),
    source(section, config, mayEdit),
    h("form", { class: "stack", onsubmit }, fields, bar),
  ];
}

/**
 * @param {string} name
 * @param {boolean} exists
 */
function forget(name, exists) {
  drafts.delete(name);
  go(exists ? location.hash : href("groups"));
}

/**
 * Says which source is in force.
 * @param {Api.Section | undefined} section
 * @param {Api.Config} config
 * @param {boolean} mayEdit
 */
function source(section, config, mayEdit) {
  if (!section) return notice("plain", "This is new. It is kept in the store, and the file is not changed.");
  if (section.source !== "api") {
    const origin = section.source === "file" ? `In force: the file ${config.file ?? ""}.` : "In force: the defaults.";
    return notice(
      "plain",
      h("strong", {}, origin),
      " What you save here replaces this section whole, until it is reset.",
    );
  }
  const { name, value, file_value } = section;
  const isInFile = file_value != null;
  const remains = isInFile || ["groups.default", "rules", "selectors"].includes(name);
  const label = isInFile ? "Reset to the file" : remains ? "Reset to the defaults" : "Remove";
  const reset = () =>
    review({
      title: `${label}: ${name}`,
      label,
      changes: () => ({ [name]: null }),
      onSaved: () => forget(name, remains),
    });
  const beside = isInFile ? " The file's section is ignored." : " The file has no such section.";
  const text = h("p", {}, h("strong", {}, "In force: what was saved here or by the API."), beside);
  const found = differences(file_value, value);
  return notice(
    "info",
    h("div", { class: "spread" }, text, mayEdit && button(`${label}…`, reset, { class: "small" })),
    isInFile && found.length > 0 && disclosure("How it differs", differenceTable(found, "In the file", "In force")),
  );
}
