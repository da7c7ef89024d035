/** CSV as RFC 4180 has it, in which no text can act as a spreadsheet's formula. */

import { h } from "./dom.js";

const NUMBER_TYPE = /^(smallint|integer|bigint|int[248]|real|double precision|float[48]|numeric|decimal)(\(.*\))?$/i;
const NUMBER = /^-?\d+(\.\d+)?(e[-+]?\d+)?$/i;
// Spreadsheets skip leading blanks, and some take the full-width signs for the plain ones.
const FORMULA = /^[\t\r\n]|^[\s\p{Cc}\p{Cf}]*[=+\-@＝＋－＠]/u;
// Without it, Excel reads the file in a local code page.
const BYTE_ORDER_MARK = "\ufeff";

/** @param {Api.Column} column */
export function isNumeric(column) {
  return NUMBER_TYPE.test(column.type);
}

/**
 * @param {string} fileName
 * @param {Api.Column[]} columns
 * @param {Api.Cell[][]} rows
 */
export function downloadCsv(fileName, columns, rows) {
  const numeric = columns.map(isNumeric);
  const header = columns.map((column) => field(column.name, false));
  const records = rows.map((row) => row.map((cell, at) => field(cell, numeric[at] === true)));
  const lines = [header, ...records].map((fields) => `${fields.join(",")}\r\n`);
  const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" }));
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/**
 * @param {Api.Cell} cell
 * @param {boolean} isNumber Decimals and large integers come as text, so it is the column's type that tells.
 */
function field(cell, isNumber) {
  if (cell === null) return "";
  if (typeof cell !== "string" || (isNumber && NUMBER.test(cell))) return String(cell);
  return `"${FORMULA.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}
