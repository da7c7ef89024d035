/** Builds and updates elements. A string only ever becomes a text node or an attribute's value, never markup. */

/** @typedef {Node | string | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Attributes */

/** The handlers that `patch` carries over to the elements that it keeps. */
const HANDLERS = ["onclick", "onchange"];

/**
 * A function among the attributes is a handler, such as `onclick`. `false`, null and undefined are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} parent
 * @param {Children} children
 */
export function replace(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/**
 * Makes `parent` show `children`, and keeps the elements that it can, with their focus, selection and scrolling.
 * Siblings are matched by `data-key`, or else in order. So a handler must not refer to elements built beside it.
 * @param {HTMLElement} parent
 * @param {Children} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  patchChildren(parent, nodes(children));
  if (hadFocus && document.activeElement !== focused) {
    (focused instanceof HTMLElement && focused.isConnected ? focused : parent).focus({ preventScroll: true });
  }
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [child instanceof Node ? child : document.createTextNode(child)];
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = spare.get(identity(node)) ?? [];
    alike.push(node);
    spare.set(identity(node), alike);
  }
  const kept = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patchNode(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : "";
}

/**
 * @param {Node} old
 * @param {Node} model
 */
function patchNode(old, model) {
  if (!(old instanceof Element && model instanceof Element)) {
    if (old.nodeValue !== model.nodeValue) old.nodeValue = model.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !model.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const handler of HANDLERS) Reflect.set(old, handler, Reflect.get(model, handler));
  patchChildren(old, [...model.childNodes]);
  return old;
}
