import { api } from "../api.js";
import { button, checkboxes, copyable, field, input, select } from "../components/controls.js";
import { openDialog } from "../components/dialog.js";
import { card, pageHeader } from "../components/layout.js";
import { aside, badge, chips, time } from "../components/marks.js";
import { empty, notice, toast } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { live, loadOnce } from "../live.js";

/** @type {[string, string][]} */
const LIFETIMES = [
  ["1d", "In a day"],
  ["7d", "In 7 days"],
  ["30d", "In 30 days"],
  ["90d", "In 90 days"],
  ["365d", "In a year"],
  ["never", "Never"],
];

/** @param {import("../router.js").Visit} visit */
export function keysPage({ session, signal }) {
  /** @type {import("../components/table.js").Column<Api.Key>[]} */
  const columns = [
    { title: "Key", kind: "prose", cell: ({ id, label }) => [h("code", {}, id), aside(label)] },
    { title: "User", cell: (key) => key.user_name },
    { title: "Scopes", kind: "prose", cell: ({ scopes }) => chips(scopes) },
    { title: "Status", cell: ({ status }) => badge(status) },
    { title: "Created", cell: (key) => time(key.created_at) },
    { title: "Expires", cell: (key) => (key.expires_at ? time(key.expires_at) : "Never") },
    {
      title: "Actions",
      kind: "actions",
      cell: (key) =>
        session.may_configure &&
        ["active", "orphaned"].includes(key.status) &&
        button("Revoke…", () => revoke(key), { class: "small", "aria-label": `Revoke ${key.id}` }),
    },
  ];
  const view = live(signal, 10, api.keys, (keys) => {
    if (keys.length) return table("Keys", keys, columns, { key: ({ id }) => id });
    const advice = session.is_open
      ? "A key stands for a user, so add one under [users] in the config first."
      : "Create one for a program or an agent, in place of a password.";
    return empty("There are no keys", advice);
  });
  const actions = session.may_configure && !session.is_open && button("Create a key…", create, { class: "primary" });
  const about = "A key stands for a user, within its scopes. Only its hash is stored.";
  return [pageHeader("API keys", { about, actions }), card("All keys", {}, view.element)];
}

function create() {
  const key = { user_name: "", label: "", scopes: ["tables:read"], expires: "90d" };
  /** @type {<Name extends keyof typeof key>(name: Name) => (value: (typeof key)[Name]) => void} */
  const set = (name) => (value) => {
    key[name] = value;
  };
  const body = loadOnce(api.users, ({ users, scopes }) => [
    field(
      "User",
      select([["", "Choose…"], ...users.map(({ name }) => name)], "", set("user_name"), { required: true }),
    ),
    field("Label (optional)", input("", set("label"), { placeholder: "What it is for" })),
    checkboxes("Scopes", scopes, key.scopes, set("scopes"), "It can never do more than its user may."),
    field("Expires", select(LIFETIMES, key.expires, set("expires"))),
  ]);

  async function run() {
    if (!key.scopes.length) throw new Error("a key needs at least one scope");
    const { id, secret } = await api.createKey({ ...key, label: key.label.trim() || null });
    dialog.close();
    const warning = notice("warn", "Copy it now. It won't be shown again.");
    openDialog(`Key ${id} is ready`, [warning, copyable("Secret", secret)]);
  }

  const { dialog } = openDialog("Create a key", body, { action: { label: "Create", run } });
}

/** @param {Api.Key} key */
function revoke({ id, user_name }) {
  const run = () => api.revokeKey(id).then(() => toast(`${id} is revoked.`));
  const effect = `Whatever uses this key as ${user_name} loses its sessions and running queries. This can't be undone.`;
  openDialog(`Revoke ${id}?`, h("p", {}, effect), { action: { label: "Revoke", run, isDangerous: true } });
}
