// Building and updating the page. Text only ever becomes text nodes: key names come from tenants.

const SVG_TAGS = ['svg', 'path', 'line'];
const HANDLERS = /** @type {const} */ ([
  'onclick', 'oninput', 'onchange', 'onsubmit', 'onpointermove', 'onpointerleave',
]);

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {string} name A tag, and any classes: `td.number.wide`.
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split('.');
  const element = /** @type {HTMLElement} */ (SVG_TAGS.includes(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag));
  for (const [key, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === 'function') Object.assign(element, { [key]: value });
    // The content security policy refuses the attribute, but not the object model.
    else if (key === 'style') element.style.cssText = String(value);
    else element.setAttribute(key, value === true ? '' : String(value));
  }
  element.classList.add(...classes.filter(Boolean));
  append(element, children);
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (child instanceof Node) parent.append(child);
  else if (child || child === 0) parent.append(String(child));
}

/**
 * Gives `parent` these children by changing what differs, which keeps the focus, the selection,
 * scrolling and opened details.
 * @param {Element} parent
 * @param {Child} children
 */
export function update(parent, children) {
  patchChildren(parent, h('div', {}, children));
}

/** @param {Element} live @param {Element} wanted */
function patchChildren(live, wanted) {
  const [old, next] = [[...live.childNodes], [...wanted.childNodes]];
  old.slice(next.length).forEach((node) => node.remove());
  next.forEach((node, at) => {
    const there = old[at];
    if (!there) live.append(node);
    else if (there.nodeName !== node.nodeName || idOf(there) !== idOf(node)) there.replaceWith(node);
    else if (there instanceof Element) patch(/** @type {HTMLElement} */ (there), /** @type {HTMLElement} */ (node));
    else if (there.nodeValue !== node.nodeValue) there.nodeValue = node.nodeValue;
  });
}

/** @param {Node} node */
function idOf(node) {
  return node instanceof Element ? node.id : '';
}

/** @param {HTMLElement} live @param {HTMLElement} wanted */
function patch(live, wanted) {
  for (const name of new Set([...live.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === 'open' || value === live.getAttribute(name)) continue;
    if (name === 'style') live.style.cssText = wanted.style.cssText;
    else if (value === null) live.removeAttribute(name);
    else live.setAttribute(name, value);
  }
  HANDLERS.forEach((name) => Object.assign(live, { [name]: wanted[name] }));
  if (live instanceof HTMLInputElement && live !== document.activeElement) {
    live.value = wanted.getAttribute('value') ?? '';
  }
  patchChildren(live, wanted);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
