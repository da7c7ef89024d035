/** A contract's patches, each with its shadow test. */

import { api } from "../../api.js";
import { button } from "../../components/controls.js";
import { askWithComment } from "../../components/dialog.js";
import { card, columns, facts } from "../../components/layout.js";
import { aside, badge, chips, incidentLink, time } from "../../components/marks.js";
import { empty, notice, toast } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { plural, visible, words } from "../../format.js";

export const UNDO_PATCH =
  "The patch stops applying. Every row that it let in, replayed or since, leaves the table and returns to the " +
  "quarantine. A column that it added stays. The incident is escalated.";

/** @type {import("../../components/table.js").Column<Api.Check>[]} */
const CHECK_COLUMNS = [
  { title: "Check", cell: ({ name }) => words(name) },
  { title: "Result", cell: ({ passed }) => badge(passed ? "passed" : "failed") },
  { title: "Detail", kind: "prose", cell: ({ detail }) => visible(detail) },
];

/** @param {Api.Patch[]} all */
export function patches(all) {
  const advice = "When records arrive in a new shape, icepilot drafts a patch for them, and tests it.";
  return all.length ? all.map(patchCard) : card("Patches", {}, empty("There are no patches", advice));
}

/**
 * @param {HTMLElement} page
 * @param {string} id
 */
export function focusPatch(page, id) {
  const element = page.querySelector(`section[data-key="Patch ${CSS.escape(id)}"]`);
  if (!(element instanceof HTMLElement)) return toast(`This contract has no patch ${id}.`);
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

/** @param {Api.Patch} patch */
function patchCard(patch) {
  const actions = patch.can_undo && button("Undo…", () => askToUndo(patch));
  const doubts = patch.doubts.map((doubt) => h("li", {}, visible(doubt)));
  const element = card(
    `Patch ${patch.id}`,
    { actions },
    h("p", {}, visible(patch.summary)),
    summary(patch),
    doubts.length > 0 && notice("warn", h("strong", {}, "Doubts"), h("ul", { class: "bullets" }, doubts)),
    columns("halves", operations(patch), shadowTest(patch)),
  );
  element.tabIndex = -1;
  return element;
}

/** @param {Api.Patch} patch */
function summary({ status, kinds, incident_id, proposed_by, created_at, promoted_at, undo_until }) {
  const isOver = undo_until != null && Date.parse(undo_until) < Date.now();
  return facts([
    ["Status", badge(status)],
    ["Drift", kinds.length > 0 && chips(kinds.map(words))],
    ["Drafted for", incident_id != null && incidentLink(incident_id)],
    ["Proposed by", proposed_by ?? "icepilot"],
    ["Created", time(created_at)],
    ["Promoted", promoted_at && time(promoted_at)],
    [isOver ? "Undo window ended" : "Undo window ends", status === "active" && undo_until && time(undo_until)],
  ]);
}

/** @param {Api.Patch} patch */
function operations(patch) {
  const lines = patch.operations.map(({ op, ...members }) => visible(JSON.stringify({ op, ...members })));
  return h("div", { class: "part" }, h("h3", {}, "Operations"), h("pre", { class: "code" }, lines.join("\n")));
}

/** @param {Api.Patch} patch */
function shadowTest({ id, shadow: { records, history, checks } }) {
  const scope = `Run over ${plural(records, "quarantined record")} and ${plural(history, "row")} of history.`;
  const results = table(`Shadow test of patch ${id}`, checks, CHECK_COLUMNS, { key: ({ name }) => name });
  return h("div", { class: "part" }, h("h3", {}, "Shadow test"), results, aside(scope));
}

/** @param {Api.Patch} patch */
function askToUndo({ id, summary }) {
  /** @param {string} [comment] */
  const run = async (comment) => {
    await api.undoPatch(id, comment);
    toast(`Patch ${id} is being undone.`);
  };
  const body = [h("p", {}, h("strong", {}, visible(summary))), h("p", {}, UNDO_PATCH)];
  askWithComment(`Undo patch ${id}?`, body, { label: "Undo the patch", run, isDangerous: true });
}
