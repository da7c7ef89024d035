/** Starts maintenance, but only steps whose dry run has been shown. */

import { api } from "../../api.js";
import { button, checkbox, isOffered, offer } from "../../components/controls.js";
import { openDialog } from "../../components/dialog.js";
import { aside } from "../../components/marks.js";
import { errorNotice, loading, toast } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h, replace } from "../../dom.js";
import { plural } from "../../format.js";

const STEPS = [
  { name: "expire", title: "Expire snapshots", about: "Those past their retention. This can't be undone." },
  { name: "orphans", title: "Remove orphan files", about: "Old files that nothing refers to. This can't be undone." },
  { name: "compact", title: "Compact", about: "Merges small files, applies deletes and sorts." },
  { name: "position_deletes", title: "Merge position deletes", about: "Leaves fewer delete files to read." },
  { name: "manifests", title: "Rewrite manifests", about: "Makes planning faster." },
  { name: "statistics", title: "Compute statistics", about: "Helps to order joins." },
];
const HARMLESS = ["compact", "position_deletes", "manifests", "statistics"];

/** @param {string} name */
export function openMaintenance(name) {
  const chosen = new Set(HARMLESS);
  const steps = () => STEPS.map((step) => step.name).filter((step) => chosen.has(step));
  const outcome = h("div", { "aria-live": "polite" });
  const dryRun = button("Dry run", plan);
  let turn = 0;

  function reset() {
    turn++;
    offer(submit, false);
    offer(dryRun, chosen.size > 0);
    replace(outcome, h("p", { class: "quiet" }, "A dry run comes first. It changes nothing."));
  }

  async function plan() {
    if (!isOffered(dryRun)) return;
    reset();
    const asked = turn;
    replace(outcome, loading("Planning…"));
    const [answer] = await Promise.allSettled([api.planMaintenance(name, steps())]);
    if (asked !== turn) return;
    replace(outcome, answer.status === "fulfilled" ? plans(answer.value.steps) : errorNotice(answer.reason));
    offer(submit, answer.status === "fulfilled");
  }

  async function run() {
    const started = await api.startMaintenance(name, steps());
    toast(`Queued ${plural(started.steps.length, "step")}. Those with work to do appear under Operations.`);
  }

  const boxes = STEPS.map((step) =>
    checkbox([step.title, aside(step.about)], chosen.has(step.name), (isChecked) => {
      if (isChecked) chosen.add(step.name);
      else chosen.delete(step.name);
      reset();
    }),
  );
  const body = [h("fieldset", { class: "pairs", "aria-label": "Steps" }, boxes), outcome];
  const options = { action: { label: "Start", run }, moreButtons: dryRun, isWide: true };
  const { submit } = openDialog(`Maintain ${name}`, body, options);
  reset();
}

/** @param {Api.Step[]} steps */
function plans(steps) {
  return table("Plan", steps, [
    { title: "Step", cell: ({ step }) => STEPS.find(({ name }) => name === step)?.title ?? step },
    { title: "What it would do", kind: "prose", cell: ({ plan }) => plan },
  ]);
}
