/** The form of each kind of section. docs/config_reference.md has the meaning of the keys. */

import { checkboxes, field, select } from "../../components/controls.js";
import { card } from "../../components/layout.js";
import { h } from "../../dom.js";
import { Form, required, tableList } from "./form.js";
import { listOf, namesOf, settingsOf, textsOf } from "./settings.js";

/** @import { Choice } from "../../components/controls.js" */
/** @import { Child, Children } from "../../dom.js" */

/** @type {Choice} */
const ANY = ["", "Any"];
/** @type {Choice} */
const CHOOSE = ["", "Choose…"];
const MASKS = [CHOOSE, "hash", "null", "redact", "partial", "year", "month", "day"];
const OPERATIONS = "select insert update delete create alter drop maintain write ddl all".split(" ");
const GUARDS = `read_only branch_only max_scan max_files max_rows max_result_rows max_cost daily_scan daily_cost
  require_partition_filter mask mask_tags row_filter approval`.split(/\s+/);
const NO_LIMIT = "No limit";

/**
 * @param {string} name
 * @param {Api.Json} value It is edited in place.
 * @param {Api.Config} config
 * @param {() => void} onChange
 * @returns {Child}
 */
export function sectionForm(name, value, config, onChange) {
  const items = /** @type {Api.Settings[]} */ (listOf(value));
  if (name === "rules") {
    const about = "Read from the top. Each exclusion takes engines away, and the first pin ends the list.";
    const list = tableList(items, "rule", onChange, (form) => rule(form, config), true);
    return card("In order", { about }, list);
  }
  if (name === "selectors") {
    const about = "The first that matches chooses the group, unless it would weaken the user's guards. * is any text.";
    const list = tableList(items, "selector", onChange, (form) => selector(form, config), true);
    return card("In order", { about }, list);
  }
  const form = new Form(settingsOf(value), onChange);
  return name.startsWith("groups.") ? group(form, config) : guards(form, []);
}

/** @param {Children} children */
function fields(...children) {
  return h("div", { class: "fields" }, children);
}

/**
 * @param {Form} form
 * @param {Api.Config} config
 */
function group(form, config) {
  const own = form.within("guards");
  const sets = namesOf(config, "guards");
  const include = own.several("include", "Include guard sets", sets, "A statement must pass their guards too.");
  return [
    card(
      "Pool",
      { about: "Where the group's queries may run, and how the engine is chosen." },
      form.several("engines", "Engines", config.engines, "With none ticked, it has them all."),
      fields(
        form.choice("objective", "Rank engines by", [["", "Default (latency)"], "latency", "cost"]),
        form.choice("priority", "Priority", [["", "Default (normal)"], "high", "normal", "low"]),
        form.choice("dialect", "Native dialect", [["", "None"], ...config.engines], "Trino or Spark. No guards apply."),
      ),
      fields(
        form.flag("learning", "Learn from runs", true, "Corrects its predictions."),
        form.flag("result_cache", "Use the result cache", true, "Until a table has a new commit."),
      ),
    ),
    card(
      "Queue and limits",
      { about: "Durations are spelled 30s or 5m, and sizes 512MiB or 10GB." },
      fields(
        form.number("max_concurrent", "Queries at once", NO_LIMIT),
        form.number("max_queued", "Queries in the queue", "Default (1000)"),
        form.text("queue_timeout", "Queue timeout", "Default (5m)"),
        form.text("statement_timeout", "Statement timeout", NO_LIMIT),
        form.text("memory", "Memory of its own", "Shared"),
      ),
    ),
    guards(own, (sets.length > 0 || Boolean(own.get("include"))) && include),
    form.rest(),
  ];
}

/**
 * @param {Form} form
 * @param {Child} include
 */
function guards(form, include) {
  return [
    card(
      "Guards",
      { about: "Each is off unless it is set. They hold on every protocol and engine, and for admins too." },
      include,
      fields(
        form.flag("read_only", "Read-only", false, "Refuses every write."),
        form.flag("branch_only", "Branches only", false, "Refuses writes to main."),
      ),
      fields(
        form.text("max_scan", "Bytes scanned", NO_LIMIT, "By one query, such as 10GiB."),
        form.number("max_files", "Files scanned", NO_LIMIT, "After pruning."),
        form.number("max_rows", "Rows in one step", NO_LIMIT, "Stops a runaway join."),
        form.number("max_result_rows", "Rows in a result", NO_LIMIT, "More is an error."),
        form.number("max_cost", "Cost of a query", NO_LIMIT, "An engine needs a price."),
        form.text("daily_scan", "Daily bytes", NO_LIMIT, "For each user."),
        form.number("daily_cost", "Daily cost", NO_LIMIT, "For each user."),
      ),
      h("h3", {}, "Tables that need a partition filter"),
      form.texts("require_partition_filter", "partition filter", "Tables", "Such as lake.logs.*"),
    ),
    card(
      "Hidden data",
      { about: "What the group sees of columns and rows." },
      h("h3", {}, "Masks by column"),
      form.pairs("mask", "mask", (pair) => [
        pair.text("name", "Column", "Such as lake.shop.customers.email"),
        pair.choice("value", "Mask", MASKS),
      ]),
      h("h3", {}, "Masks by tag"),
      form.pairs("mask_tags", "tag mask", (pair) => [
        pair.text("name", "Tag", "Such as pii"),
        pair.choice("value", "Mask", MASKS),
      ]),
      h("h3", {}, "Row filters"),
      form.pairs("row_filter", "row filter", (pair) => [
        pair.text("name", "Tables", "Such as lake.shop.orders"),
        pair.text("value", "Condition", "Such as region = user_attribute('region')"),
      ]),
    ),
    card(
      "Approval rules",
      { about: "A statement that meets all the conditions of one waits for another person." },
      form.tables("approval", "approval rule", (rule) => [
        rule.text("tables", "Tables", "Any"),
        rule.text("scan_over", "Scans more than", "Any size"),
        rule.several("on", "Operations", OPERATIONS),
      ]),
    ),
    card("Enforcement", { about: "A guard that only warns refuses nothing, and hides nothing." }, enforcement(form)),
    form.rest(),
  ];
}

/** @param {Form} form */
function enforcement(form) {
  const warn = form.get("warn");
  let named = textsOf(warn);
  const some = checkboxes("Guards that only warn", GUARDS, named, (values) => {
    named = values;
    form.set("warn", named);
  });
  /** @type {Choice[]} */
  const modes = [
    ["none", "Enforce all"],
    ["all", "Only warn"],
    ["some", "Only warn for some"],
  ];
  some.hidden = !named.length;
  const mode = select(modes, warn === true ? "all" : named.length ? "some" : "none", (chosen) => {
    some.hidden = chosen !== "some";
    form.set("warn", chosen === "some" ? named : chosen === "all" || null);
  });
  return [fields(field("Mode", mode)), some];
}

/**
 * @param {Form} form
 * @param {Api.Config} config
 */
function rule(form, config) {
  return [
    form.text("tables", "Reads tables", "Any"),
    form.choice("shape", "Has a", [["", "Any shape"], "join", "aggregate", "sort"]),
    form.text("scan_over", "Scans more than", "Any size"),
    form.text("scan_under", "Scans less than", "Any size"),
    form.several("groups", "In groups", namesOf(config, "groups"), "With none ticked, in any."),
    h(
      "div",
      { class: "outcome wide" },
      form.choice("pin", "Then pin to", [["", "No engine"], ...config.engines]),
      form.several("exclude", "Or exclude", config.engines),
    ),
  ];
}

/**
 * @param {Form} form
 * @param {Api.Config} config
 */
function selector(form, config) {
  return [
    form.text("user", "User", "Any"),
    form.choice("protocol", "Protocol", [ANY, "postgres", "mysql", "flight", "mcp"]),
    form.text("application_name", "Application", "Any"),
    form.text("tag", "Tag", "Any"),
    required(form.choice("group", "Runs in group", [CHOOSE, ...namesOf(config, "groups")])),
  ];
}
