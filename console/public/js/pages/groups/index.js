/** The sections of the config that the console can set: groups, guard sets, selectors and rules. */

import { api } from "../../api.js";
import { button, field, input } from "../../components/controls.js";
import { openDialog } from "../../components/dialog.js";
import { card, columns, pageHeader } from "../../components/layout.js";
import { badge, chips } from "../../components/marks.js";
import { toast } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { live } from "../../live.js";
import { go, href } from "../../router.js";
import { drafts, editorPage } from "./editor.js";
import { historyPage } from "./history.js";
import { listOf, settingsOf, textsOf } from "./settings.js";

/** @import { Column } from "../../components/table.js" */

const SOURCES = { file: "File", api: "Console or API", default: "Defaults" };

/** @type {Column<Api.Section>} */
const NAME_COLUMN = {
  title: "Name",
  cell: ({ name }) => h("a", { href: href("groups", name) }, name.slice(name.indexOf(".") + 1)),
};

/** @type {Column<Api.Section>} */
const SOURCE_COLUMN = { title: "In force", cell: source };

/** @type {Column<Api.Section>[]} */
const GROUP_COLUMNS = [
  NAME_COLUMN,
  { title: "Engines", cell: ({ value }) => textsOf(settingsOf(value).engines).join(", ") || "All" },
  { title: "Priority", cell: ({ value }) => String(settingsOf(value).priority ?? "normal") },
  { title: "At once", cell: ({ value }) => String(settingsOf(value).max_concurrent ?? "No limit") },
  { title: "Guards", kind: "prose", cell: ({ value }) => guardChips(settingsOf(value).guards) },
  SOURCE_COLUMN,
];

/** @type {Column<Api.Section>[]} */
const SET_COLUMNS = [
  NAME_COLUMN,
  { title: "Guards", kind: "prose", cell: (it) => guardChips(it.value) },
  SOURCE_COLUMN,
];

/** @param {import("../../router.js").Visit} visit */
export function groupsPage(visit) {
  if (visit.item) return visit.item === "history" ? historyPage(visit) : editorPage(visit);
  const mayEdit = visit.session.may_configure;
  const actions = [
    h("a", { class: "button", href: href("groups", "history") }, "Version history"),
    mayEdit && button("Reload the file…", reload),
  ];
  const about = "Where each statement runs, and what it may do. A section that is saved here replaces the file's.";
  const view = live(visit.signal, 10, api.config, (config) => sections(config, mayEdit));
  return [pageHeader("Groups", { about, actions }), view.element];
}

/**
 * @param {Api.Config} config
 * @param {boolean} mayEdit
 */
function sections(config, mayEdit) {
  /** @param {string} prefix */
  const named = (prefix) => config.sections.filter(({ name }) => name.startsWith(prefix));
  /** @type {(kind: string, noun: string) => HTMLElement | false} */
  const adder = (kind, noun) => mayEdit && button(`New ${noun}…`, () => create(kind, noun, config));
  const key = (/** @type {Api.Section} */ { name }) => name;
  const base = config.file ?? "the defaults";
  const sets = named("guards.");
  return [
    card(
      "Routing groups",
      {
        about: config.version ? `Version ${config.version}, over ${base}` : `As in ${base}`,
        actions: adder("groups", "group"),
      },
      table("Groups", named("groups."), GROUP_COLUMNS, { key }),
    ),
    card(
      "Guard sets",
      { about: "Guards that several groups can include.", actions: adder("guards", "guard set") },
      sets.length ? table("Guard sets", sets, SET_COLUMNS, { key }) : h("p", { class: "quiet" }, "There are none."),
    ),
    columns(
      "halves",
      named("selectors").map((it) => ordered(it, "Selectors", "Without one, each user runs in their own group.")),
      named("rules").map((it) => ordered(it, "Rules", "Without one, the engine with the best prediction runs.")),
    ),
  ];
}

/** @param {Api.Section} section */
function source({ name, source }) {
  const origin = badge(source === "api" ? "config" : source, SOURCES[source]);
  return h("span", { class: "chips" }, origin, drafts.has(name) && badge("pending", "Unsaved edits"));
}

/** @param {Api.Json | undefined} guards */
function guardChips(guards) {
  const set = Object.entries(settingsOf(guards)).filter(([, value]) => value !== false);
  return chips(
    set.map(([key, value]) => {
      if (key === "include" || key === "warn")
        return value === true ? "only warns" : `${key} ${textsOf(value).join(", ")}`;
      if (typeof value === "object") return `${key} (${Object.keys(value ?? {}).length})`;
      return value === true ? key : `${key} ${value}`;
    }),
  );
}

/**
 * @param {Api.Section} section
 * @param {string} title
 * @param {string} whenEmpty
 */
function ordered(section, title, whenEmpty) {
  const items = listOf(section.value).map((item) => {
    const { group, pin, exclude, ...conditions } = settingsOf(item);
    const outcome = group ? `group ${group}` : pin ? `pin to ${pin}` : `exclude ${textsOf(exclude).join(", ")}`;
    const when = Object.entries(conditions).map(([key, value]) => `${key} ${[value].flat().join(", ")}`);
    return h("li", {}, when.length ? chips(when) : "Always", " → ", h("strong", {}, outcome));
  });
  const edit = h(
    "a",
    { class: "button", href: href("groups", section.name), "aria-label": `Edit ${section.name}` },
    "Edit",
  );
  const body = items.length ? h("ol", { class: "bullets" }, items) : h("p", { class: "quiet" }, whenEmpty);
  return card(title, { actions: [source(section), edit] }, body);
}

/**
 * @param {string} kind
 * @param {string} noun
 * @param {Api.Config} config
 */
function create(kind, noun, config) {
  const name = input("", undefined, { required: true, autofocus: true, pattern: "[\\w\\-]+" });
  const run = async () => {
    const section = `${kind}.${name.value}`;
    if (config.sections.some((it) => it.name === section)) throw new Error(`there is a ${noun} of that name already`);
    go(href("groups", section, { new: "yes" }));
  };
  openDialog(`New ${noun}`, field("Name", name, "Letters, digits, _ and -."), { action: { label: "Continue", run } });
}

function reload() {
  const run = async () => {
    const { changed } = await api.reload();
    toast(changed.length ? `Reloaded. Changed: ${changed.join(", ")}.` : "Reloaded. Nothing had changed.");
  };
  const effect = `Every replica reads its config file and certificates again. If the file has a mistake, the config
    stays as it is. Sections that were saved here still replace the file's.`;
  openDialog("Reload the file?", h("p", {}, effect), { action: { label: "Reload", run } });
}
