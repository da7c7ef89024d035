/** The step before any change of the config: what differs, and what recent queries would make of it. */

import { ApiError, api } from "../../api.js";
import { offer } from "../../components/controls.js";
import { askWithComment } from "../../components/dialog.js";
import { disclosure, row } from "../../components/layout.js";
import { aside, badge } from "../../components/marks.js";
import { sqlLine } from "../../components/sql.js";
import { errorNotice, loading, notice, toast } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h, replace } from "../../dom.js";
import { count, plural, UNKNOWN } from "../../format.js";
import { differences, sectionOf } from "./settings.js";

/** The gravest first. */
const OUTCOMES = new Map([
  ["refused", "would be refused"],
  ["needs_approval", "would need approval"],
  ["moved", "would move"],
  ["admitted", "would be admitted"],
  ["same", "unchanged"],
  ["skipped", "not replayed"],
]);

/** @type {import("../../components/table.js").Column<Api.Replayed>[]} */
const COLUMNS = [
  { title: "Change", cell: ({ change }) => badge(change) },
  {
    title: "Query",
    kind: "fill",
    cell: (it) => [h("div", { title: it.sql }, sqlLine(it.sql)), aside(`${it.user_name}, ${plural(it.runs, "run")}`)],
  },
  { title: "Now", cell: ({ before }) => verdict(before) },
  { title: "Afterwards", kind: "prose", cell: (it) => [verdict(it.after), aside(it.after?.refusal ?? it.note)] },
];

/**
 * @param {object} change
 * @param {string} change.title
 * @param {string} change.label Of the button that makes it.
 * @param {(config: Api.Config) => Api.Settings} change.changes By section. Null resets one to the file's.
 * @param {Api.Settings} [change.bases] What the reader took to be in force.
 * @param {(comment?: string) => Promise<Api.Version>} [change.save] In place of saving the changes.
 * @param {() => void} [change.onSaved]
 */
export async function review({ title, label, changes, bases = {}, save, onSaved }) {
  const body = h("div", { class: "stack", "aria-live": "polite" }, loading("Replaying recent queries…"));
  let [version, reviewed] = [0, /** @type {Api.Settings} */ ({})];

  /** @param {string} [comment] */
  async function run(comment) {
    const saved = await (save ? save(comment) : api.save(version, reviewed, comment)).catch(explainConflict);
    toast(`Version ${saved.version} is in force.`);
    onSaved?.();
  }

  const { submit } = askWithComment(title, body, { label, run, isWide: true });
  offer(submit, false);
  try {
    const config = await api.config();
    [version, reviewed] = [config.version, structuredClone(changes(config))];
    const queries = await api.replay(reviewed);
    const sections = Object.entries(reviewed).map(([name, value]) => sectionChange(config, name, value, bases[name]));
    replace(body, sections, h("h3", {}, "Recent queries, replayed"), replay(queries));
    offer(submit, true);
  } catch (error) {
    replace(body, errorNotice(error), h("p", {}, "Nothing was changed."));
  }
}

/**
 * @param {import("./settings.js").Difference[]} found
 * @param {string} before
 * @param {string} after
 */
export function differenceTable(found, before, after) {
  /** @type {(text: string | undefined, tag: "del" | "ins") => HTMLElement} */
  const value = (text, tag) => (text === undefined ? h("span", { class: "quiet" }, "not set") : h(tag, {}, text));
  return table("Differences", found, [
    { title: "Key", kind: "prose", cell: ({ key }) => h("code", {}, key) },
    { title: before, kind: "prose", cell: (it) => value(it.before, "del") },
    { title: after, kind: "prose", cell: (it) => value(it.after, "ins") },
  ]);
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function explainConflict(error) {
  if (error instanceof ApiError && error.status === 409)
    error.hint = "Close this and replay again. Your edits are kept.";
  throw error;
}

/**
 * @param {Api.Config} config
 * @param {string} name
 * @param {Api.Json} value
 * @param {Api.Json | undefined} base
 */
function sectionChange(config, name, value, base) {
  const section = sectionOf(config, name);
  const found = differences(section?.value, value ?? section?.file_value);
  const isOvertaken = base !== undefined && differences(base, section?.value).length > 0;
  return [
    h("h3", {}, `Changes to ${name}`),
    isOvertaken && notice("warn", "Someone has changed this section since you began. Saving replaces their change."),
    found.length ? differenceTable(found, "Now", "Afterwards") : h("p", { class: "quiet" }, "No setting differs."),
  ];
}

/** @param {Api.Replayed[]} queries */
function replay(queries) {
  if (!queries.length) return h("p", { class: "quiet" }, "There are no recent queries to replay. The change is valid.");
  const groups = [...OUTCOMES].map(([change, text]) => ({
    change,
    text,
    of: queries.filter((it) => it.change === change),
  }));
  const totals = groups.map(({ change, text, of }) => of.length > 0 && badge(change, `${count(of.length)} ${text}`));
  const sorted = groups.flatMap(({ of }) => of);
  const others = sorted.filter(({ change }) => ["same", "skipped"].includes(change));
  const affected = sorted.filter((query) => !others.includes(query));
  return [
    row(totals),
    affected.length > 0 && table("Affected queries", affected, COLUMNS),
    !affected.length && h("p", {}, "None of them would move or be refused."),
    others.length > 0 && disclosure("The others", table("Other queries", others, COLUMNS)),
  ];
}

/** @param {Api.Verdict | null} outcome */
function verdict(outcome) {
  if (!outcome) return UNKNOWN;
  const fate = outcome.refusal ? "refused" : outcome.needs_approval ? "held" : (outcome.engine ?? "admitted");
  return [h("strong", {}, fate), h("span", { class: "quiet" }, ` in ${outcome.group}`)];
}
