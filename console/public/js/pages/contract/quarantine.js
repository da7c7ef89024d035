/** The records that a contract has held back. Their bytes are a stranger's, and only ever text. */

import { api } from "../../api.js";
import { openDialog } from "../../components/dialog.js";
import { card, facts } from "../../components/layout.js";
import { aside, badge, tableLink, time } from "../../components/marks.js";
import { empty, errorState } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { bytes, count, moment, plural, visible } from "../../format.js";

/** @import { Column } from "../../components/table.js" */

const RECORDS_SHOWN = 20;
const LINE_LENGTH = 240;
/** Where the server cuts a record. */
const RAW_BYTES = 4096;
const HIDDEN = "Hidden";
const WHY_HIDDEN = "Bytes, sources and reasons are for those who may read the whole table, with no mask or filter.";

/** @type {Column<Api.QuarantineReason>[]} */
const REASON_COLUMNS = [
  { title: "Reason", kind: "prose", cell: ({ reason }) => visible(reason ?? HIDDEN) },
  { title: "Kind", cell: ({ kind }) => badge(kind) },
  { title: "Records", kind: "number", cell: ({ records }) => count(records) },
  { title: "Latest", cell: (group) => time(group.last_received_at) },
];

/** @type {Column<Api.QuarantinedRecord>[]} */
const RECORD_COLUMNS = [
  {
    title: "Record",
    kind: "fill",
    cell: (record) => {
      const text = record.raw == null ? HIDDEN : visible(record.raw.slice(0, LINE_LENGTH)).trim() || "Blank";
      const line = h(record.raw == null ? "span" : "code", { class: "line" }, text);
      const onclick = () => openDialog("Quarantined record", details(record), { isWide: true });
      const reason = record.reason != null && aside(visible(record.reason));
      return [h("button", { type: "button", class: "bare", onclick }, line), reason];
    },
  },
  { title: "Kind", cell: ({ kind }) => badge(kind) },
  { title: "Source", cell: ({ source }) => source ?? HIDDEN },
  { title: "Received", cell: (record) => time(record.received_at) },
];

/** @param {Api.ContractDetail} detail */
export function reasons({ contract, quarantine }) {
  if (!quarantine.length) {
    const nothing =
      contract.quarantined !== 0
        ? empty("The quarantine has not been read", "It appears here once the contract's tables can be used.")
        : empty(
            "Nothing is in quarantine",
            `A record that is posted to /ingest/${contract.name} and fails waits here.`,
          );
    return card("Quarantine", {}, nothing);
  }
  const about = ["Open records in ", tableLink(contract.quarantine_table), ". A DELETE there discards them."];
  const others = (contract.quarantined ?? 0) - quarantine.reduce((sum, { records }) => sum + records, 0);
  const rows = table("Reasons", quarantine, REASON_COLUMNS, { key: ({ kind, reason }) => `${kind} ${reason}` });
  const rest = others > 0 && aside(`And ${plural(others, "record")} with rarer reasons.`);
  return card("Quarantine", { about }, h("div", { class: "capped" }, rows), rest);
}

/**
 * Reading them is a query in the reader's name, so they are read again only when the quarantine has changed.
 * @param {string} contract
 * @param {() => void} reload Has `follow` called again.
 */
export function latestRecords(contract, reload) {
  /** @type {{of: string, reading: Promise<PromiseSettledResult<Api.QuarantinedRecord[]>[]>} | undefined} */
  let last;
  /** @type {PromiseSettledResult<Api.QuarantinedRecord[]> | undefined} */
  let outcome;

  /** @param {Api.QuarantineReason[]} groups */
  async function follow(groups) {
    const of = JSON.stringify(groups);
    if (last?.of !== of) {
      last = { of, reading: Promise.allSettled([groups.length ? api.quarantine(contract, RECORDS_SHOWN) : []]) };
    }
    [outcome] = await last.reading;
  }

  function retry() {
    last = undefined;
    reload();
  }

  function render() {
    if (outcome?.status === "rejected") return card("Latest records", {}, errorState(outcome.reason, retry));
    if (!outcome?.value.length) return null;
    const isHidden = outcome.value.some(({ raw }) => raw == null);
    const about = [`Up to ${RECORDS_SHOWN}, newest first. `, isHidden && WHY_HIDDEN];
    const rows = table("Latest records", outcome.value, RECORD_COLUMNS, { key: ({ id }) => id ?? "" });
    return card("Latest records", { about }, h("div", { class: "capped" }, rows));
  }

  return { follow, render };
}

/** @param {Api.QuarantinedRecord} record */
function details({ id, received_at, source, kind, reason, raw }) {
  const mayBeCut = raw != null && new Blob([raw]).size >= RAW_BYTES;
  return [
    facts([
      ["Kind", badge(kind)],
      ["Reason", visible(reason ?? HIDDEN)],
      ["Source", source ?? HIDDEN],
      ["Received", moment(received_at)],
      ["Id", id && h("code", {}, id)],
    ]),
    raw == null ? h("p", { class: "quiet" }, WHY_HIDDEN) : h("pre", { class: "code" }, visible(raw)),
    mayBeCut && aside(`At most its first ${bytes(RAW_BYTES)} are shown. The quarantine's column raw has all of it.`),
  ];
}
