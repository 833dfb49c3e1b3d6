// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "g", "path"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onblur", "onsubmit", "onclose"];

/** `h("a.name", { href }, "text")`. The attributes are optional; empty children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { class: extra, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  const className = [classes, extra].flat().filter(Boolean).join(" ");
  if (className) element.setAttribute("class", className);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(rest));
  return element;
}

/**
 * Makes `children` the content of `parent`, keeping each node that already fits, so that a refresh
 * costs nobody their focus or selection. Elements with a `data-key` are matched by it.
 */
export function show(parent, ...children) {
  const wanted = nodesOf(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  wanted.forEach((fresh, index) => {
    const here = parent.childNodes[index] ?? null;
    const old = keyed.get(keyOf(fresh)) ?? here;
    keyed.delete(keyOf(fresh));
    const fits = old?.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);
    if (fits) update(old, fresh);
    if (!fits || old !== here) parent.insertBefore(fits ? old : fresh, here);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  show(old, ...fresh.childNodes);
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => isPresent(child) && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

function keyOf(node) {
  return node.dataset?.key;
}

function isPresent(value) {
  return value !== undefined && value !== null && value !== false;
}
