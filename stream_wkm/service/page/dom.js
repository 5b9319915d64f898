// Building the page. Names are the user's text: they enter it as text nodes only.

export const byId = (id) => document.getElementById(id);

export const colour = (number) => `oklch(${[0.6, 0.68, 0.76][number % 3]} 0.14 ${(260 + 137.508 * number) % 360})`;

export function html(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function styled(node, style) {
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Shows the text, or hides the element if there is none.
export function say(id, text, className = "") {
  Object.assign(byId(id), { textContent: text || "", className, hidden: !text });
}

export function heading(id, title, note) {
  byId(id).replaceChildren(title, " ", html("small", "", note));
}
