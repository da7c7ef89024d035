/** The sidebar, and the page that the address names. */

import { ApiError, api } from "./api.js";
import { button } from "./components/controls.js";
import { closeDialogs } from "./components/dialog.js";
import { icon } from "./components/icons.js";
import { pageHeader } from "./components/layout.js";
import { toneOf } from "./components/marks.js";
import { describe, empty, toast } from "./components/states.js";
import { h, replace } from "./dom.js";
import { pause, poll } from "./live.js";
import { approvalsPage } from "./pages/approvals.js";
import { auditPage } from "./pages/audit.js";
import { contractPage } from "./pages/contract/index.js";
import { contractsPage } from "./pages/contracts.js";
import { enginesPage } from "./pages/engines.js";
import { drafts } from "./pages/groups/editor.js";
import { groupsPage } from "./pages/groups/index.js";
import { incidentPage } from "./pages/incident.js";
import { incidentsPage } from "./pages/incidents.js";
import { keysPage } from "./pages/keys.js";
import { overviewPage } from "./pages/overview.js";
import { queriesPage } from "./pages/queries.js";
import { sqlPage } from "./pages/sql/index.js";
import { tablePage } from "./pages/table/index.js";
import { tablesPage } from "./pages/tables.js";
import { currentRoute, href } from "./router.js";

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./components/icons.js" */
/** @import { Visit } from "./router.js" */

/**
 * @typedef {object} Page
 * @property {IconName} name Also its address.
 * @property {string} title
 * @property {(visit: Visit) => Child} show
 * @property {(visit: Visit) => Child} [showItem]
 * @property {boolean} [needsAdmin]
 */

/** @type {Record<string, Page[]>} */
const MENU = {
  Lake: [
    { name: "overview", title: "Overview", show: overviewPage, needsAdmin: true },
    { name: "tables", title: "Tables", show: tablesPage, showItem: tablePage },
    { name: "contracts", title: "Contracts", show: contractsPage, showItem: contractPage },
    { name: "queries", title: "Queries", show: queriesPage },
    { name: "sql", title: "SQL editor", show: sqlPage },
  ],
  Oversight: [
    { name: "incidents", title: "Incidents", show: incidentsPage, showItem: incidentPage },
    { name: "approvals", title: "Approvals", show: approvalsPage },
    { name: "audit", title: "Audit log", show: auditPage },
  ],
  Setup: [
    { name: "groups", title: "Groups", show: groupsPage, needsAdmin: true },
    { name: "engines", title: "Engines", show: enginesPage },
    { name: "keys", title: "API keys", show: keysPage, needsAdmin: true },
  ],
};

/** @type {Record<string, {state: string, seconds: number, load: () => Promise<unknown[]>}>} */
const ATTENTION = {
  tables: {
    state: "critical",
    seconds: 60,
    load: async () => (await api.tables()).filter((table) => table.status === "critical"),
  },
  contracts: {
    state: "failing",
    seconds: 30,
    load: async () => (await api.contracts()).filter((contract) => contract.problem),
  },
  incidents: { state: "open", seconds: 10, load: () => api.incidents(false) },
  approvals: { state: "pending", seconds: 5, load: () => api.approvals("pending") },
  engines: {
    state: "down",
    seconds: 10,
    load: async () => (await api.engines()).filter((engine) => engine.status === "down"),
  },
};

/** @param {Api.Session} session */
export function shell(session) {
  const main = h("main", { class: "stack" });
  const menu = h("div", { class: "menu", id: "menu" }, navigation(session), account(session));
  const toggle = button("Menu", () => showMenu(!menu.classList.contains("open")), { class: "menu-toggle" });
  const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "/console/icon.svg", alt: "" }), "icepilot");
  let leaving = new AbortController();

  /** @param {boolean} isOpen */
  function showMenu(isOpen) {
    menu.classList.toggle("open", isOpen);
    toggle.setAttribute("aria-expanded", String(isOpen));
  }

  function show() {
    leaving.abort();
    leaving = new AbortController();
    closeDialogs();
    showMenu(false);
    const route = currentRoute();
    const page = route.page || (session.is_admin ? "overview" : "tables");
    replace(main, content({ ...route, page, session, signal: leaving.signal }));
    document.title = `${main.querySelector("h1")?.textContent} · icepilot`;
    for (const link of menu.querySelectorAll("nav a")) {
      link.ariaCurrent = link.getAttribute("href") === href(page) ? "page" : null;
    }
  }

  /** @param {Event} event */
  function skip(event) {
    event.preventDefault();
    main.querySelector("h1")?.focus();
  }

  window.addEventListener("hashchange", (event) => {
    show();
    window.scrollTo(0, 0);
    skip(event);
  });
  show();
  return h(
    "div",
    { class: "shell" },
    h("a", { class: "skip", href: "#/", onclick: skip }, "Skip to content"),
    h("header", { class: "sidebar" }, h("div", { class: "spread" }, brand, toggle), menu),
    main,
  );
}

/** @param {Visit} visit */
function content(visit) {
  const page = Object.values(MENU)
    .flat()
    .find(({ name }) => name === visit.page);
  const home = h("a", { href: "#/" }, "Go to the first page");
  if (!page) return [pageHeader("Page not found"), empty("There is no such page", "The link may be mistyped.", home)];
  if (page.needsAdmin && !visit.session.is_admin) {
    const advice = "It takes a user with admin = true, and of a key the scope policies:read.";
    return [pageHeader(page.title), empty("This page is for admins", advice, home)];
  }
  return visit.item && page.showItem ? page.showItem(visit) : page.show(visit);
}

/** @param {Api.Session} session */
function navigation(session) {
  /** @param {Page} page */
  const entry = ({ name, title }) => h("li", {}, h("a", { href: href(name) }, icon(name), title, attention(name)));
  const parts = Object.entries(MENU).map(([heading, pages]) => [
    h("p", { "aria-hidden": "true" }, heading),
    h("ul", { "aria-label": heading }, pages.filter((page) => session.is_admin || !page.needsAdmin).map(entry)),
  ]);
  return h("nav", { "aria-label": "Pages" }, parts);
}

/** @param {string} page */
function attention(page) {
  const source = ATTENTION[page];
  if (!source) return null;
  const element = h("span", { class: `count ${toneOf(source.state)}`, hidden: true });
  /** @param {unknown[]} items */
  const show = (items) => {
    element.hidden = !items.length;
    element.title = `${items.length} ${source.state}`;
    replace(element, String(items.length), h("span", { class: "unseen" }, ` ${source.state}`));
  };
  // The page itself tells of a failure.
  poll(new AbortController().signal, source.seconds, source.load, show, () => {});
  return element;
}

/** @param {Api.Session} session */
function account(session) {
  const isLive = h("input", { type: "checkbox", checked: true });
  isLive.onchange = () => pause("reader", !isLive.checked);
  const role = session.is_open ? "No users are configured" : session.is_admin ? "Admin" : `Group ${session.group}`;
  const who = h("div", {}, h("strong", {}, session.is_open ? "Open access" : session.user), h("small", {}, role));
  return h(
    "div",
    { class: "account" },
    h("div", { class: "spread" }, h("label", { class: "check" }, isLive, "Live updates"), `v${session.version}`),
    h("div", { class: "spread" }, who, !session.is_open && button("Log out", logOut, { class: "small" })),
  );
}

async function logOut() {
  try {
    await api.logOut();
  } catch (error) {
    const hasEnded = error instanceof ApiError && error.status === 401;
    if (!hasEnded) return toast(`You are still logged in. ${describe(error).message}`);
  }
  startAfresh();
}

/** Leaves nothing of this user in the tab. */
export function startAfresh() {
  sessionStorage.clear();
  drafts.clear();
  location.replace("/");
}
