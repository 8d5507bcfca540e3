// DOM construction. Strings become text nodes, never markup, so user text needs no escaping.

export const getElement = (id) => document.getElementById(id);

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateNode(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Sets the children of `parent`, patching only differences, to preserve focus and clicks. */
export function setChildren(parent, ...children) {
  patchChildren(parent, createHtml("div", {}, children));
}

function patchChildren(current, updated) {
  const nodes = [...updated.childNodes];
  nodes.forEach((node, index) => {
    const oldNode = current.childNodes[index];
    if (!oldNode) current.append(node);
    else if (oldNode.cloneNode().isEqualNode(node.cloneNode())) patchChildren(oldNode, node);
    else oldNode.replaceWith(node);
  });
  while (current.childNodes.length > nodes.length) current.lastChild.remove();
}

/** Creates a button whose click passes `payload` to its container's action handler `name`. */
export const createActionButton = (name, text, payload) =>
  createHtml("button", { type: "button", name, value: JSON.stringify(payload) }, text);

/** Returns a click handler that calls `handlers[name](payload)` for a clicked action button. */
export const createActionHandler =
  (handlers) =>
  ({ target }) =>
    target.matches("button[name]") && handlers[target.name]?.(JSON.parse(target.value));

/** Renders a table, or `emptyMessage` if `rows` is empty. A column is {title, cell, className}. */
export function renderTable(columns, rows, emptyMessage) {
  if (!rows.length) return createHtml("p", { class: "muted" }, emptyMessage);
  const renderRow = (tag, getContent) =>
    createHtml(
      "tr",
      {},
      columns.map((column) => createHtml(tag, { class: column.className }, getContent(column))),
    );
  return createHtml(
    "table",
    {},
    createHtml(
      "thead",
      {},
      renderRow("th", (column) => column.title),
    ),
    createHtml(
      "tbody",
      {},
      rows.map((row) => renderRow("td", (column) => column.cell(row))),
    ),
  );
}
