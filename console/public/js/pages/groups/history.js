import { api } from "../../api.js";
import { button } from "../../components/controls.js";
import { card, disclosure, pageHeader } from "../../components/layout.js";
import { aside, badge, chips, time } from "../../components/marks.js";
import { empty } from "../../components/states.js";
import { table } from "../../components/table.js";
import { live } from "../../live.js";
import { href } from "../../router.js";
import { differenceTable, review } from "./review.js";
import { differences } from "./settings.js";

/** @param {import("../../router.js").Visit} visit */
export function historyPage({ session, signal }) {
  const view = live(signal, 10, api.versions, (versions) => {
    if (!versions.length)
      return empty("The file alone is in force", "Each change that is saved here becomes a version.");
    /** @type {import("../../components/table.js").Column<Api.Version>[]} */
    const columns = [
      { title: "Version", kind: "number", cell: ({ version }) => String(version) },
      { title: "Saved", cell: (it) => [time(it.created_at), aside(`by ${it.created_by}`)] },
      { title: "Changed", kind: "prose", cell: (it) => [chips(it.changed), aside(it.comment), details(it, versions)] },
      {
        title: "Actions",
        kind: "actions",
        cell: (it) => {
          if (it === versions[0]) return badge("active", "In force");
          const attributes = { class: "small", "aria-label": `Restore version ${it.version}` };
          return session.may_configure && button("Restore…", () => restore(it), attributes);
        },
      },
    ];
    return table("Versions", versions, columns, { key: ({ version }) => version });
  });
  const about = "What the console and the API have set over the file. Restoring a version makes a new one.";
  return [
    pageHeader("Version history", { about, parent: ["Groups", href("groups")] }),
    card("Versions", {}, view.element),
  ];
}

/**
 * @param {Api.Version} version
 * @param {Api.Version[]} versions
 */
function details({ version, sections }, versions) {
  const previous = version === 1 ? {} : versions.find((it) => it.version === version - 1)?.sections;
  const found = previous ? differences(previous, sections) : [];
  const rows = found.map((it) => ({ ...it, key: it.key.replace(/^"(.*?)"/, "$1") }));
  return rows.length > 0 && disclosure("Details", differenceTable(rows, "Set before", "Set since"));
}

/** @param {Api.Version} version */
function restore({ version, sections }) {
  /** @param {Api.Config} config */
  const changes = (config) => {
    const overridden = config.sections.filter(({ source }) => source === "api");
    return { ...Object.fromEntries(overridden.map(({ name }) => [name, null])), ...sections };
  };
  review({
    title: `Restore version ${version}`,
    label: "Restore",
    changes,
    save: (text) => api.restore(version, text),
  });
}
