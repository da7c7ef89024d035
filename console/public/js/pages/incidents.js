import { api } from "../api.js";
import { segments } from "../components/controls.js";
import { card, pageHeader } from "../components/layout.js";
import { aside, badge, time } from "../components/marks.js";
import { empty } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { live } from "../live.js";
import { href, remember } from "../router.js";

/** @type {import("../components/table.js").Column<Api.Incident>[]} */
const COLUMNS = [
  {
    title: "Incident",
    kind: "prose",
    cell: ({ id, kind, subject, summary }) => [
      h("a", { href: href("incidents", id) }, `#${id} ${words(kind)}: ${subject}`),
      aside(summary),
    ],
  },
  { title: "Status", cell: ({ status }) => badge(status) },
  { title: "Cause", cell: ({ cause }) => words(cause) },
  { title: "Blast radius", kind: "number", cell: (incident) => count(incident.blast_radius) },
  { title: "Opened", cell: (incident) => time(incident.opened_at) },
];

/** @param {import("../router.js").Visit} visit */
export function incidentsPage(visit) {
  let show = visit.query.get("show") === "all" ? "all" : "open";
  const load = () => api.incidents(show === "all");
  const view = live(visit.signal, 5, load, (incidents) => {
    if (incidents.length) return table("Incidents", incidents, COLUMNS, { key: ({ id }) => id });
    const advice =
      "icepilot opens one for a bad commit, drift, a late table, a slow query, a failing engine or a failed job.";
    return empty(show === "all" ? "There has been no incident" : "No incident is open", advice);
  });
  const choices = ["open", "all"].map((it) => /** @type {const} */ ([it, words(it)]));
  const actions = segments("Incidents to show", choices, show, (chosen) => {
    show = chosen;
    remember(visit, { show });
    view.reload();
  });
  const about = "Trouble that icepilot has found, and what became of it.";
  return [pageHeader("Incidents", { about }), card("Latest", { actions }, view.element)];
}
