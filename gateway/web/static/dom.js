// A view is plain data: a string, or a tag with attributes and children. `patch` makes the DOM
// match it and keeps every node that it can, so focus, selection and scrolling outlast a redraw.
// Strings become text nodes. Nothing on this page is ever parsed as HTML.

const viewOf = new WeakMap();
const keyOf = new WeakMap();

export const byId = (id) => document.getElementById(id);

// A child that is false or empty is left out. `key` tells a child from its siblings.
export const h = (tag, attributes = {}, ...children) => ({ tag, attributes, children });

export const button = (text, onclick, attributes = {}) =>
  h("button", { type: "button", key: text, onclick, ...attributes }, text);

export const options = (pairs) =>
  pairs.map(([value, text]) => h("option", { key: value, value }, text));

export function patch(parent, views) {
  const wanted = new Map();
  views.forEach((view, index) => {
    if (view) wanted.set(`${view.tag} ${view.attributes?.key ?? index}`, view);
  });
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    if (wanted.has(keyOf.get(node))) kept.set(keyOf.get(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, view] of wanted) {
    const node = kept.get(key) ?? create(view, key);
    update(node, view);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Assigning even the same value would end a composition, and any other would move the caret.
export function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

// Read-only text that grows keeps its selection and its scroll position.
export function setText(field, text) {
  const shown = text.replace(/\r\n?/g, "\n");
  const length = field.value.length;
  if (!shown.startsWith(field.value)) field.value = shown;
  else if (shown.length > length) field.setRangeText(shown.slice(length), length, length);
}

export function fillSelect(select, pairs, value) {
  patch(select, options(pairs));
  setValue(select, value);
}

// On a touch screen, focus in a field raises a keyboard over half of the page.
export const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

function create(view, key) {
  const node = view.tag ? document.createElement(view.tag) : document.createTextNode("");
  keyOf.set(node, key);
  return node;
}

function update(node, view) {
  const before = viewOf.get(node);
  if (before === view) return;
  viewOf.set(node, view);
  if (!view.tag) return updateText(node, view);
  const earlier = before?.attributes ?? {};
  for (const name of Object.keys({ ...earlier, ...view.attributes })) {
    if (earlier[name] !== view.attributes[name]) setAttribute(node, name, view.attributes[name]);
  }
  patch(node, view.children);
}

function updateText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function setAttribute(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) node[name] = value;
  else if (name === "value" && node.localName === "textarea") setValue(node, value);
  else if ([false, null, undefined].includes(value)) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
