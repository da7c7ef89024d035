/** One contract: its quarantine, its patches and its text. */

import { api } from "../../api.js";
import { card, facts, pageHeader } from "../../components/layout.js";
import { badge, chips, incidentLink, tableLink } from "../../components/marks.js";
import { notice } from "../../components/states.js";
import { h } from "../../dom.js";
import { count, visible } from "../../format.js";
import { live } from "../../live.js";
import { href } from "../../router.js";
import { contractStatus } from "../contracts.js";
import { focusPatch, patches } from "./patches.js";
import { latestRecords, reasons } from "./quarantine.js";

/** @param {import("../../router.js").Visit} visit */
export function contractPage({ item: name, query, signal }) {
  const records = latestRecords(name, () => view.reload());
  let wanted = query.get("patch");

  async function load() {
    const [detail, open] = await Promise.all([api.contract(name), api.incidents(false)]);
    await records.follow(detail.quarantine);
    return { ...detail, incidents: open.filter((incident) => isAbout(incident, detail.contract)) };
  }

  const view = live(signal, 5, load, (detail) => {
    const id = wanted;
    wanted = null;
    if (id) queueMicrotask(() => focusPatch(view.element, id));
    return [
      detail.contract.problem && notice("bad", h("strong", {}, "It has a problem: "), detail.contract.problem),
      summary(detail.contract),
      openIncidents(detail.incidents),
      reasons(detail),
      records.render(),
      patches(detail.patches),
      card("Contract", { about: "The version in force." }, h("pre", { class: "code" }, visible(detail.text))),
    ];
  });
  return [pageHeader(name, { parent: ["Contracts", href("contracts")] }), view.element];
}

/** @param {Api.Incident} incident */
export function isOfGate({ kind }) {
  return kind === "drift" || kind === "quarantine";
}

/**
 * No two contracts share a table.
 * @param {Api.Incident} incident
 * @param {Api.Contract} contract
 */
export function isAbout(incident, contract) {
  return isOfGate(incident) && incident.subject === contract.table;
}

/** @param {Api.Contract} contract */
function summary(contract) {
  return facts([
    ["Status", contractStatus(contract)],
    ["Version", contract.version],
    ["Owner", contract.owner],
    ["Table", tableLink(contract.table)],
    ["Key", chips(contract.key)],
    ["Quarantined", count(contract.quarantined)],
    ["Active patches", count(contract.patches)],
  ]);
}

/** @param {Api.Incident[]} incidents */
function openIncidents(incidents) {
  const items = incidents.map(({ id, status, summary }) =>
    h(
      "li",
      { "data-key": id },
      h("div", { class: "row" }, incidentLink(id), badge(status)),
      h("p", {}, visible(summary)),
    ),
  );
  return items.length > 0 && card("Open incidents", {}, h("ul", { class: "divided" }, items));
}
