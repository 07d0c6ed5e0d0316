// Changes only what differs, so that a selection or a screen reader keeps its place.
// Strings become text nodes: nothing from the server is ever read as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);

export const html = (tag, className, ...children) =>
  filled(document.createElement(tag), { class: className }, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const withAttributes = (node, attributes) => filled(node, attributes, []);

// A node with a key stays the same node while others come and go around it.
export const keyed = (key, node) => withAttributes(node, { "data-key": JSON.stringify(key) });

// Where a place in the old text is in the new: before the same ending, if that is still there.
function samePlace(offset, old, text) {
  const ending = old.slice(offset);
  if (offset > 0 && text.endsWith(ending)) return text.length - ending.length;
  return Math.min(offset, text.length);
}

// A browser moves an end of the selection to the start of a text that is replaced.
function setText(node, text) {
  const [selection, old] = [getSelection(), node.data];
  const ends = [[selection.anchorNode, selection.anchorOffset], [selection.focusNode, selection.focusOffset]];
  node.data = text;
  if (ends.some(([end]) => end === node)) {
    const moved = ends.flatMap(([end, offset]) => [end, end === node ? samePlace(offset, old, text) : offset]);
    selection.setBaseAndExtent(...moved);
  }
}

function updateNode(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) setText(node, wanted.data);
    return;
  }
  for (const { name } of [...node.attributes]) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  update(node, [...wanted.childNodes]);
}

const byIdentity = (nodes) =>
  new Map(nodes.map((node, index) => [`${node.nodeName} ${node.dataset?.key ?? index}`, node]));

export function update(parent, children) {
  const old = byIdentity([...parent.childNodes]);
  const wanted = byIdentity(children.map((child) => (typeof child === "string" ? new Text(child) : child)));
  for (const [identity, node] of old) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = old.get(identity) ?? child;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (node !== child) updateNode(node, child);
  }
}
