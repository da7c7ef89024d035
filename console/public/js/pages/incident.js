import { api } from "../api.js";
import { button } from "../components/controls.js";
import { askWithComment } from "../components/dialog.js";
import { card, columns, facts, pageHeader, row } from "../components/layout.js";
import { badge, chips, tableLink, time, toneOf } from "../components/marks.js";
import { notice, toast } from "../components/states.js";
import { h } from "../dom.js";
import { moment, plural, visible, words } from "../format.js";
import { live } from "../live.js";
import { href } from "../router.js";
import { isAbout, isOfGate } from "./contract/index.js";
import { UNDO_PATCH } from "./contract/patches.js";

const WAITING = ["detected", "observed", "suggested", "awaiting_approval", "escalated"];

/**
 * @typedef {object} Order
 * @property {string} name
 * @property {string} label
 * @property {(incident: Api.Incident) => boolean} fits Whether to offer it. The server has the last word.
 * @property {(incident: Api.Incident) => string} effect
 */

/** @type {Order[]} */
const ORDERS = [
  {
    name: "apply",
    label: "Apply the fix",
    fits: ({ status, fix }) => WAITING.includes(status) && Boolean(fix),
    effect: ({ fix }) => `icepilot will ${fix}, and then verify that this has helped.`,
  },
  {
    name: "undo",
    label: "Undo the fix",
    fits: ({ can_undo }) => can_undo,
    effect: ({ patch_id }) =>
      patch_id == null
        ? "The commits that were rolled back return, beside all that came since. The incident is dismissed."
        : UNDO_PATCH,
  },
  {
    name: "dismiss",
    label: "Dismiss",
    fits: ({ status }) => [...WAITING, "verifying"].includes(status),
    effect: (incident) =>
      isOfGate(incident)
        ? "It is closed. Records that are in the quarantine stay there."
        : "It is closed as no trouble, and its commits count as normal from now on.",
  },
];

/** @param {import("../router.js").Visit} visit */
export function incidentPage({ item: id, signal }) {
  /** @type {Api.Contract | undefined} */
  let contract;

  async function load() {
    const incident = await api.incident(id);
    // Without its contract the page only lacks two links.
    if (isOfGate(incident)) contract ??= (await api.contracts().catch(() => [])).find((it) => isAbout(incident, it));
    return incident;
  }

  const view = live(signal, 3, load, (incident) => [
    summary(incident, contract),
    columns("halves", timeline(incident), h("div", { class: "stack" }, blastRadius(incident), evidence(incident))),
  ]);
  return [pageHeader(`Incident ${id}`, { parent: ["Incidents", href("incidents")] }), view.element];
}

/**
 * @param {Api.Incident} incident
 * @param {Api.Contract} [contract]
 */
function summary(incident, contract) {
  const actions = ORDERS.filter(({ fits }) => fits(incident)).map((order) =>
    button(`${order.label}…`, () => ask(incident, order), { class: order.name === "apply" && "primary" }),
  );
  const approval = h("a", { href: href("approvals") }, `approval ${incident.approval_id}`);
  return card(
    `${words(incident.kind)}: ${incident.subject}`,
    { actions },
    h("p", {}, visible(incident.summary)),
    facts([
      ["Status", badge(incident.status)],
      ["Cause", words(incident.cause)],
      ["Fix", visible(incident.fix ?? "None is known")],
      ["Contract", contract && h("a", { href: href("contracts", contract.name) }, contract.name)],
      ["Patch", contract && incident.patch_id != null && patchLink(contract, incident.patch_id)],
      ["Opened", time(incident.opened_at)],
      ["Fixed", incident.fixed_at && time(incident.fixed_at)],
    ]),
    incident.status === "awaiting_approval" &&
      incident.approval_id != null &&
      notice("warn", "It waits for ", approval, "."),
  );
}

/** @type {(contract: Api.Contract, id: number) => HTMLElement} */
function patchLink({ name }, id) {
  return h("a", { href: href("contracts", name, { patch: String(id) }) }, `Patch ${id}`);
}

/**
 * @param {Api.Incident} incident
 * @param {Order} order
 */
function ask(incident, { name, label, effect }) {
  /** @param {string} [comment] */
  const run = async (comment) => {
    const { status } = await api.order(incident.id, name, comment);
    toast(`Incident ${incident.id} is ${words(status).toLowerCase()}.`);
  };
  askWithComment(`${label}: incident ${incident.id}`, h("p", {}, visible(effect(incident))), { label, run });
}

/** @param {Api.IncidentDetail} incident */
function timeline(incident) {
  const steps = incident.timeline.map(({ at, status, actor, detail }) =>
    h(
      "li",
      { class: toneOf(status) },
      row(h("strong", {}, words(status)), h("small", {}, moment(at), actor && ` · ${actor}`)),
      h("p", {}, visible(detail)),
    ),
  );
  return card("Timeline", {}, h("ol", { class: "timeline" }, steps));
}

/** @param {Api.Incident} incident */
function blastRadius({ tables, downstream, blast_radius: reach }) {
  const about = reach
    ? `${plural(reach, "table or view is", "tables and views are")} made from what it affects.`
    : "Lineage knows of nothing that is made from what it affects.";
  const hidden = reach - downstream.length;
  const reached = [...downstream, ...(hidden > 0 ? [`${hidden} more`] : [])];
  const sides = [
    tables.length > 0 && h("div", { class: "bad" }, h("small", {}, "Affected"), chips(tables.map(tableLink))),
    reach > 0 && h("div", { class: "warn" }, h("small", {}, "Downstream"), chips(reached)),
  ];
  return card("Blast radius", { about }, h("div", { class: "blast" }, sides));
}

/** @param {Api.Incident} incident */
function evidence({ findings, evidence, job_error }) {
  const items = [...findings, ...evidence].map((text) => h("li", {}, visible(text)));
  const error = job_error && [h("h3", {}, "The job's error"), h("pre", { class: "code" }, job_error)];
  return card("Findings and evidence", {}, h("ul", { class: "bullets" }, items), error);
}
