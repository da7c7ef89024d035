/** Starts the console: finds out who is there, and asks for a login when there is none or it has ended. */

import { ApiError, api, events } from "./api.js";
import { closeDialogs } from "./components/dialog.js";
import { errorState } from "./components/states.js";
import { h } from "./dom.js";
import { pause } from "./live.js";
import { logIn } from "./pages/login.js";
import { shell, startAfresh } from "./shell.js";

async function start() {
  const session = await api.session().catch((error) => {
    if (error instanceof ApiError && error.status === 401) return logIn();
    throw error;
  });
  const frame = shell(session);
  document.body.prepend(frame);

  // The page is only hidden, so what was being typed is still there afterwards.
  events.addEventListener("expired", async () => {
    if (frame.hidden) return;
    const title = document.title;
    frame.hidden = true;
    closeDialogs();
    pause("login", true);
    const renewed = await logIn(session.is_open ? undefined : session.user);
    if (powers(renewed) !== powers(session)) return startAfresh();
    frame.hidden = false;
    document.title = title;
    frame.querySelector("h1")?.focus();
    pause("login", false);
  });
}

/** @param {Api.Session} session */
function powers({ user, is_admin, may_configure, may_approve, is_open }) {
  return JSON.stringify([user, is_admin, may_configure, may_approve, is_open]);
}

start().catch((error) => {
  const state = errorState(error, () => location.reload());
  document.body.prepend(h("main", { class: "gate" }, h("h1", { class: "unseen" }, "icepilot"), state));
});
