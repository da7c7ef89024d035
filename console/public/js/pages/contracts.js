import { api } from "../api.js";
import { card, pageHeader } from "../components/layout.js";
import { aside, badge, chips, tableLink } from "../components/marks.js";
import { empty } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { count, UNKNOWN } from "../format.js";
import { live } from "../live.js";
import { href } from "../router.js";

/** @type {import("../components/table.js").Column<Api.Contract>[]} */
const COLUMNS = [
  {
    title: "Contract",
    kind: "prose",
    cell: ({ name, problem }) => [h("a", { href: href("contracts", name) }, name), aside(problem)],
  },
  { title: "Status", cell: contractStatus },
  { title: "Version", cell: ({ version }) => version },
  { title: "Table", cell: (contract) => tableLink(contract.table) },
  { title: "Key", cell: ({ key }) => chips(key) },
  { title: "Owner", cell: ({ owner }) => owner ?? UNKNOWN },
  { title: "Quarantined", kind: "number", cell: ({ quarantined }) => count(quarantined) },
  { title: "Active patches", kind: "number", cell: ({ patches }) => count(patches) },
];

/** @param {import("../router.js").Visit} visit */
export function contractsPage({ signal }) {
  const view = live(signal, 5, api.contracts, (contracts) => {
    if (contracts.length) return table("Contracts", contracts, COLUMNS, { key: ({ name }) => name });
    const advice =
      "None for a table that you may read whole, at least. Draft one from sample records, put it in the config's " +
      "contracts_dir, and reload:";
    const command = "icepilot contract infer orders.jsonl --name orders --table lake.shop.orders";
    return empty("There are no contracts", advice, h("code", {}, command));
  });
  const about = "What records must meet to enter a table. The others wait in its quarantine.";
  return [pageHeader("Contracts", { about }), card("All contracts", {}, view.element)];
}

/** @param {Api.Contract} contract */
export function contractStatus({ problem }) {
  return badge(problem ? "failing" : "ok");
}
