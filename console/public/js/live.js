/** Parts of a page that keep themselves up to date. */

import { events } from "./api.js";
import { errorState, loading, staleNotice } from "./components/states.js";
import { h, patch } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** @type {Set<"reader" | "login">} */
const pauses = new Set();

/**
 * Stops or resumes all refreshing by the clock.
 * @param {"reader" | "login"} by
 * @param {boolean} isPaused
 */
export function pause(by, isPaused) {
  if (isPaused) pauses.add(by);
  else if (pauses.delete(by)) events.dispatchEvent(new Event("changed"));
}

/**
 * Calls `load` now, `seconds` after each answer, and after any change. Only the latest call's outcome is passed on.
 * @template T
 * @param {AbortSignal} signal
 * @param {number} seconds
 * @param {() => Promise<T>} load
 * @param {(data: T) => void} onData
 * @param {(error: unknown) => void} onError
 */
export function poll(signal, seconds, load, onData, onError) {
  let [latest, timer] = [0, 0];

  async function refresh() {
    if (pauses.has("login")) return;
    const turn = ++latest;
    clearTimeout(timer);
    const [outcome] = await Promise.allSettled([load()]);
    if (signal.aborted || turn !== latest) return;
    timer = setTimeout(tick, seconds * 1000);
    if (outcome.status === "fulfilled") onData(outcome.value);
    else onError(outcome.reason);
  }

  function tick() {
    if (!(signal.aborted || document.hidden || pauses.size)) refresh();
  }

  events.addEventListener("changed", refresh, { signal });
  document.addEventListener("visibilitychange", tick, { signal });
  refresh();
  return refresh;
}

/**
 * An element that shows what `load` gives, and keeps showing it if a refresh fails. Fields to type in belong outside.
 * `reload` is for when `load` would ask for something else, and `redraw` for when only `render` would differ.
 * @template T
 * @param {AbortSignal} signal
 * @param {number} seconds
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} render
 */
export function live(signal, seconds, load, render) {
  const element = h("div", { class: "stack", tabindex: -1 }, loading());
  /** @type {{data: T} | undefined} */
  let last;
  let isOutdated = false;

  function redraw() {
    if (last) patch(element, render(last.data));
  }

  /** @param {T} data */
  function show(data) {
    [last, isOutdated] = [{ data }, false];
    element.removeAttribute("aria-busy");
    redraw();
  }

  /** @param {unknown} error */
  function fail(error) {
    element.removeAttribute("aria-busy");
    patch(element, last && !isOutdated ? [staleNotice(error), render(last.data)] : errorState(error, refresh));
  }

  function reload() {
    isOutdated = true;
    element.setAttribute("aria-busy", "true");
    refresh();
  }

  const refresh = poll(signal, seconds, load, show, fail);
  return { element, reload, redraw };
}

/**
 * An element that is rendered once, so it may hold a form.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} render
 */
export function loadOnce(load, render) {
  const element = h("div", { class: "stack", tabindex: -1 });

  async function attempt() {
    patch(element, loading());
    const [outcome] = await Promise.allSettled([load()]);
    patch(element);
    patch(element, outcome.status === "fulfilled" ? render(outcome.value) : errorState(outcome.reason, attempt));
  }

  attempt();
  return element;
}
