/** Values of the config: reading them, and telling two apart. */

/** @typedef {{key: string, before: string | undefined, after: string | undefined}} Difference */

/**
 * @param {Api.Json | undefined} value
 * @returns {value is Api.Settings}
 */
function isSettings(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** @type {(value: Api.Json | undefined) => Api.Settings} */
export const settingsOf = (value) => (isSettings(value) ? value : {});

/** @type {(value: Api.Json | undefined) => Api.Json[]} */
export const listOf = (value) => (Array.isArray(value) ? value : []);

/** @type {(value: Api.Json | undefined) => string[]} */
export const textsOf = (value) => listOf(value).map(String);

/** @type {(config: Api.Config, name: string) => Api.Section | undefined} */
export const sectionOf = (config, name) => config.sections.find((section) => section.name === name);

/**
 * @param {Api.Config} config
 * @param {"groups" | "guards"} kind
 */
export function namesOf(config, kind) {
  return config.sections.flatMap(({ name }) => (name.startsWith(`${kind}.`) ? [name.slice(kind.length + 1)] : []));
}

/** @param {string} section */
export function titleOf(section) {
  const titles = { groups: "Group ", guards: "Guard set ", rules: "Rules", selectors: "Selectors" };
  const [kind = "", ...name] = section.split(".");
  return `${Reflect.get(titles, kind) ?? kind}${name.join(".")}`;
}

/**
 * @param {Api.Json | undefined} before
 * @param {Api.Json | undefined} after
 * @returns {Difference[]}
 */
export function differences(before, after) {
  const [old, now] = [new Map(leaves(before)), new Map(leaves(after))];
  return [...new Set([...old.keys(), ...now.keys()])]
    .map((key) => ({ key, before: old.get(key), after: now.get(key) }))
    .filter((it) => it.before !== it.after);
}

/**
 * Each value by its path, spelled as in the file. Tables in a list are numbered from 1, as EXPLAIN numbers rules.
 * @param {Api.Json | undefined} value
 * @returns {[key: string, text: string][]}
 */
export function leaves(value, path = "") {
  if (isSettings(value)) {
    return Object.entries(value).flatMap(([key, inner]) => {
      const name = /^[\w-]+$/.test(key) ? key : JSON.stringify(key);
      return leaves(inner, path ? `${path}.${name}` : name);
    });
  }
  if (Array.isArray(value) && value.every(isSettings)) {
    return value.flatMap((item, at) => {
      const found = leaves(item, `${path}[${at + 1}]`);
      return found.length ? found : [/** @type {[string, string]} */ ([`${path}[${at + 1}]`, "{}"])];
    });
  }
  return value == null ? [] : [[path, JSON.stringify(value)]];
}
