// Changes only what differs, so that a selection or a screen reader keeps its place.
// Strings become text nodes: nothing from the server is ever read as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, className, ...children) =>
  filled(document.createElement(tag), { class: className }, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

export function update(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, index) => {
    const [node, wanted] = [old[index], typeof child === "string" ? new Text(child) : child];
    if (!node) parent.append(wanted);
    else if (node.nodeName !== wanted.nodeName) node.replaceWith(wanted);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (node.data !== wanted.data && !isSelected(node)) node.data = wanted.data;
    } else {
      for (const { name } of [...node.attributes]) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
      update(node, [...wanted.childNodes]);
    }
  });
  for (const node of old.slice(children.length)) node.remove();
}
