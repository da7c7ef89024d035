import { api } from "../api.js";
import { field, input, isOffered, offer } from "../components/controls.js";
import { errorNotice, notice } from "../components/states.js";
import { h, replace } from "../dom.js";

/**
 * Shows the login page until someone has logged in.
 * @param {string} [lastUser] Whose login has just ended.
 * @returns {Promise<Api.Session>}
 */
export function logIn(lastUser) {
  const user = input(lastUser, undefined, { required: true, autocomplete: "username", autocapitalize: "none" });
  const password = input("", undefined, { required: true, type: "password", autocomplete: "current-password" });
  const submit = h("button", { class: "primary" }, "Log in");
  const ended = lastUser && notice("info", "Your login has ended. Log in again to go on where you were.");
  const message = h("div", { class: "slot" }, ended);
  const form = h(
    "form",
    { class: "card" },
    h("img", { src: "/console/icon.svg", alt: "" }),
    h("h1", {}, "Log in to icepilot"),
    message,
    field("User", user),
    field("Password", password, 'An API key works too. For an OIDC token, the user is "token".'),
    submit,
  );
  const page = h("main", { class: "gate" }, form);
  document.title = "Log in · icepilot";
  document.body.prepend(page);
  (lastUser ? password : user).focus();

  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (!isOffered(submit)) return;
      offer(submit, false);
      try {
        const session = await api.logIn(user.value, password.value);
        page.remove();
        resolve(session);
      } catch (error) {
        replace(message, errorNotice(error));
        offer(submit, true);
        password.select();
      }
    };
  });
}
