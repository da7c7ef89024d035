/** The SQL editor. */

import { ApiError, api } from "../../api.js";
import { button, isOffered, offer, select } from "../../components/controls.js";
import { card, columns, pageHeader, row } from "../../components/layout.js";
import { explanation, result } from "../../components/result.js";
import { empty, errorNotice, loading, notice } from "../../components/states.js";
import { h, replace } from "../../dom.js";
import { duration, plural } from "../../format.js";
import { loadOnce } from "../../live.js";
import { href } from "../../router.js";
import { quoted, selectFrom, tableList } from "./names.js";
import { addToHistory, keep, kept, openHistory } from "./texts.js";

/** @param {import("../../router.js").Visit} visit */
export function sqlPage({ session, signal }) {
  const editor = h("textarea", {
    class: "editor",
    "aria-label": "SQL",
    spellcheck: "false",
    autocapitalize: "none",
    placeholder: "SELECT * FROM icepilot.tables",
    onkeydown,
  });
  editor.oninput = () => keep(session, editor.value);
  editor.value = kept(session);
  const runButton = button("Run", () => send(false), { class: "primary", "aria-keyshortcuts": "Control+Enter" });
  const explainButton = button("Explain", () => send(true));
  const cancelButton = button("Cancel", () => running?.abort());
  const status = h("span", { role: "status" });
  const catalogSlot = h("div", { class: "slot" });
  const output = h("div", { class: "stack" }, empty("No result yet", "Write a statement and press Ctrl+Enter."));
  /** @type {AbortController | undefined} */
  let running;
  /** @type {string | undefined} */
  let catalog;

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    send(event.shiftKey);
  }

  /** @param {AbortController} [request] */
  function setRunning(request) {
    running = request;
    offer(runButton, !request);
    offer(explainButton, !request);
    offer(cancelButton, Boolean(request));
  }

  /** @param {boolean} explains */
  async function send(explains) {
    const text = editor.value.slice(editor.selectionStart, editor.selectionEnd).trim() || editor.value.trim();
    if (!isOffered(runButton)) return;
    if (!text) return editor.focus();
    const [request, began] = [new AbortController(), performance.now()];
    setRunning(request);
    addToHistory(session, text);
    replace(status);
    replace(output, loading("Running…"));
    try {
      // With the option spelled out, no ANALYZE in the text can make it run.
      const sql = explains ? `EXPLAIN (ANALYZE false) ${text.replace(/^explain\s+(analyze\s+)?/i, "")}` : text;
      const answer = await api.sql(sql, catalog, AbortSignal.any([signal, request.signal]));
      replace(status, `${explains ? "Explained" : summary(answer)} in ${duration(performance.now() - began)}`);
      replace(output, explains ? explanation(answer) : result(answer));
    } catch (error) {
      replace(status, request.signal.aborted && "Cancelled");
      replace(output, request.signal.aborted ? cancelled() : failure(error));
    } finally {
      setRunning();
    }
  }

  /** @param {string} name */
  function insert(name) {
    const text = editor.value.trim() ? quoted(name) : selectFrom(name);
    editor.setRangeText(text, editor.selectionStart, editor.selectionEnd, "end");
    keep(session, editor.value);
    editor.focus();
  }

  const browser = loadOnce(api.tables, (tables) => {
    const catalogs = [...new Set(tables.map(({ name }) => name.slice(0, name.indexOf("."))))];
    /** @param {string} name */
    const choose = (name) => {
      catalog = name || undefined;
    };
    const choice = select([["", "Default catalog"], ...catalogs], "", choose, { "aria-label": "Catalog" });
    replace(catalogSlot, catalogs.length > 1 && choice);
    return tableList(tables, insert);
  });
  setRunning();
  const history = button("History…", () => openHistory(session));
  const keys = h("small", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter"), " runs it, or what is selected");
  const toolbar = h(
    "div",
    { class: "spread" },
    row(runButton, explainButton, cancelButton, history, catalogSlot),
    keys,
  );
  return [
    pageHeader("SQL editor", { about: "One statement at a time, with your own rights and guards." }),
    columns("main-and-side", card("Statement", {}, editor, toolbar), card("Tables", {}, browser)),
    card("Result", { about: status }, output),
  ];
}

/** @param {Api.Result} answer */
function summary({ columns, rows, changed_rows }) {
  if (changed_rows != null) return `${plural(changed_rows, "row")} changed`;
  return columns.length ? plural(rows.length, "row") : "Done";
}

function cancelled() {
  return empty("The statement was cancelled", "A write that was already committing may still have taken effect.");
}

/** @param {unknown} error */
function failure(error) {
  const id = error instanceof ApiError && /^approval (\d+) is pending/.exec(error.message)?.[1];
  if (!id) return errorNotice(error);
  const link = h("a", { href: href("approvals") }, `Approval ${id}`);
  const advice = h("p", {}, link, " is pending. Once someone else has approved it, run the same statement again.");
  return h("div", { role: "alert" }, notice("warn", h("strong", {}, "This statement needs an approval"), advice));
}
