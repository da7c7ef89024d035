/** SQL and routing, for reading. */

import { h } from "../dom.js";
import { visible } from "../format.js";
import { badge } from "./marks.js";

const KEYWORDS = new Set(
  `all alter and as asc between by call case cast create cross delete desc distinct drop else end except exists explain
  from full group having in inner insert intersect into is join left like limit merge not null offset on or order outer
  over partition right select set table then truncate union update using values view when where with`.split(/\s+/),
);
const TOKEN = /('[^']*'|"[^"]*"|--.*|\/\*[\s\S]*?\*\/|\w+)/;
const LINE_LENGTH = 240;
const EXPLAINED_ENGINE = /^engine (.*?): (chosen|lost|ineligible|not run), (.*)$/s;

/** @param {string} sql */
export function sqlBlock(sql) {
  return h("pre", { class: "code" }, highlight(sql));
}

/** @param {string} sql */
export function sqlLine(sql) {
  return h("code", { class: "line" }, highlight(sql.slice(0, LINE_LENGTH)));
}

/** @param {string[]} lines Those of an EXPLAIN. The ones about no engine are shown as they are. */
export function explained(lines) {
  const items = lines.map((line) => {
    const [, engine, outcome, why] = EXPLAINED_ENGINE.exec(line) ?? [];
    return outcome ? verdict(engine, outcome, why) : h("li", { class: "remark" }, line);
  });
  return h("ul", { class: "routing", "aria-label": "Routing" }, items);
}

/** @param {Api.Query} query */
export function routing(query) {
  const items = query.routing.map((line) => {
    const [, engine, why = line] = /^(.*?): (?:ineligible, )?(.*)$/s.exec(line) ?? [];
    const otherwise = why.startsWith("predicted") ? "passed_over" : "ineligible";
    return verdict(engine, engine === query.engine ? "chosen" : otherwise, why);
  });
  return h("ul", { class: "routing", "aria-label": "Routing" }, items);
}

/** @type {(engine: string | undefined, outcome: string, why: string | undefined) => HTMLElement} */
function verdict(engine, outcome, why) {
  return h("li", {}, h("strong", {}, engine), badge(outcome), h("span", {}, why));
}

/** @param {string} sql */
function highlight(sql) {
  return visible(sql)
    .split(TOKEN)
    .map((token) => {
      if (KEYWORDS.has(token.toLowerCase())) return h("span", { class: "keyword" }, token);
      return /^('|\d+$)/.test(token) ? h("span", { class: "constant" }, token) : token;
    });
}
