/** The editor's text and its history. They are kept for the browser's tab, until the user logs out. */

import { openDialog } from "../../components/dialog.js";
import { sqlLine } from "../../components/sql.js";
import { empty } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { go, href } from "../../router.js";

const HISTORY_LENGTH = 30;

/** @param {Api.Session} session */
export function kept(session) {
  return sessionStorage.getItem(`sql of ${session.user}`) ?? "";
}

/**
 * @param {Api.Session} session
 * @param {string} sql
 */
export function keep(session, sql) {
  store(`sql of ${session.user}`, sql);
}

/**
 * Puts `sql` in the editor, and doesn't run it. What was there goes to the history.
 * @param {Api.Session} session
 * @param {string} sql
 */
export function openInEditor(session, sql) {
  addToHistory(session, kept(session).trim());
  keep(session, sql);
  go(href("sql"));
}

/**
 * @param {Api.Session} session
 * @param {string} sql
 */
export function addToHistory(session, sql) {
  const texts = [...new Set([sql, ...history(session)])].filter(Boolean).slice(0, HISTORY_LENGTH);
  store(`history of ${session.user}`, JSON.stringify(texts));
}

/** @param {Api.Session} session */
export function openHistory(session) {
  const texts = history(session);
  /** @param {string} sql */
  const cell = (sql) =>
    h("button", { type: "button", class: "bare", onclick: () => openInEditor(session, sql) }, sqlLine(sql));
  const body = texts.length
    ? table("History", texts, [{ title: "Choose one to put it in the editor", kind: "fill", cell }])
    : empty("No statements yet", "Those that you run in this tab appear here.");
  openDialog("History", body, { isWide: true });
}

/**
 * @param {Api.Session} session
 * @returns {string[]}
 */
function history(session) {
  return JSON.parse(sessionStorage.getItem(`history of ${session.user}`) ?? "[]");
}

/**
 * @param {string} key
 * @param {string} value
 */
function store(key, value) {
  try {
    sessionStorage.setItem(key, value);
  } catch {
    // A text over the browser's quota can still be run.
    sessionStorage.removeItem(key);
  }
}
