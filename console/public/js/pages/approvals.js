import { api } from "../api.js";
import { button } from "../components/controls.js";
import { askWithComment, openDialog } from "../components/dialog.js";
import { card, disclosure, facts, pageHeader } from "../components/layout.js";
import { aside, badge, chips, time } from "../components/marks.js";
import { sqlBlock, sqlLine } from "../components/sql.js";
import { empty, toast } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { UNKNOWN, words } from "../format.js";
import { live } from "../live.js";

const EARLIER_SHOWN = 100;

/** @type {import("../components/table.js").Column<Api.Approval>[]} */
const COLUMNS = [
  { title: "Id", kind: "number", cell: ({ id }) => String(id) },
  { title: "Status", cell: ({ status }) => badge(status) },
  {
    title: "Statement",
    kind: "fill",
    cell: (approval) => {
      const onclick = () => openDialog(`Approval ${approval.id}`, details(approval), { isWide: true });
      return [h("button", { type: "button", class: "bare", onclick }, sqlLine(approval.sql)), aside(approval.comment)];
    },
  },
  { title: "Asked by", cell: (approval) => approval.user_name },
  { title: "Decided by", cell: (approval) => approval.decided_by ?? UNKNOWN },
  { title: "Asked", cell: (approval) => time(approval.requested_at) },
];

/** @param {import("../router.js").Visit} visit */
export function approvalsPage({ session, signal }) {
  const loadPending = () => api.approvals("pending");
  const pending = live(signal, 3, loadPending, (approvals) => {
    if (approvals.length) return approvals.toSorted((a, b) => a.id - b.id).map((it) => request(it, session));
    const advice = "A statement that matches one of its group's approval rules appears here.";
    return card("Waiting", {}, empty("Nothing waits for a decision", advice));
  });
  const earlier = live(signal, 30, api.approvals, (approvals) => {
    const rows = approvals.filter(({ status }) => status !== "pending").sort((a, b) => b.id - a.id);
    const options = { key: (/** @type {Api.Approval} */ { id }) => id, limit: EARLIER_SHOWN };
    return rows.length > 0 && card("Earlier requests", {}, table("Earlier requests", rows, COLUMNS, options));
  });
  const about = session.may_approve
    ? "Statements and fixes that run only once another person agrees."
    : "Your statements that need another person's word. Admins and approvers decide.";
  return [pageHeader("Approvals", { about }), pending.element, earlier.element];
}

/**
 * @param {Api.Approval} approval
 * @param {Api.Session} session
 */
function request(approval, session) {
  const mayDecide = session.may_approve && approval.user_name !== session.user;
  const actions = mayDecide
    ? [
        button("Deny…", () => decide(approval, "deny")),
        button("Approve…", () => decide(approval, "approve"), { class: "primary" }),
      ]
    : badge("pending", "Someone else must decide");
  const about = [
    `${approval.user_name} asked `,
    time(approval.requested_at),
    ". It expires ",
    time(approval.expires_at),
    ".",
  ];
  return card(`Approval ${approval.id}`, { about, actions }, details(approval));
}

/** @param {Api.Approval} approval */
function details({ sql, parameters, effect, reason, group_name, tables, plan, decided_by, decided_at, comment }) {
  return [
    sqlBlock(sql),
    facts([
      ["Parameters", parameters.length > 0 && chips(parameters.map((value, at) => `$${at + 1} = ${value ?? "NULL"}`))],
      ["Estimated effect", effect],
      ["Held for", reason],
      ["Group", group_name],
      ["Tables", tables.length > 0 && chips(tables)],
      ["Decided", decided_by && [`by ${decided_by}, `, time(decided_at)]],
      ["Comment", comment],
    ]),
    plan && disclosure("Plan", h("pre", { class: "code" }, plan)),
  ];
}

/**
 * @param {Api.Approval} approval
 * @param {"approve" | "deny"} decision
 */
function decide({ id, sql, user_name }, decision) {
  const effect =
    decision === "approve"
      ? `${user_name} may run it once. If they are still waiting, it runs at once.`
      : `${user_name} gets an error with your comment.`;
  /** @param {string} [comment] */
  const run = async (comment) => {
    await api.decide(id, decision, comment);
    toast(`Approval ${id} is ${decision === "approve" ? "approved" : "denied"}.`);
  };
  const body = [sqlBlock(sql), h("p", {}, `${effect} A decision is final.`)];
  const label = words(decision);
  askWithComment(`${label} request ${id}?`, body, { label, run, isDangerous: decision === "deny" });
}
