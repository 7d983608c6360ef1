// Talks to the server, and makes elements. Text from the dataset reaches the page only through textContent.

export const byId = (id) => document.getElementById(id);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function make(tag, text = "", properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), { textContent: text }, properties);
  node.append(...children);
  return node;
}

export async function ask(path, options = {}) {
  const response = await fetch(`api/${path}`, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const askJson = async (path) => (await ask(path)).json();

export function showError(error) {
  Object.assign(byId("error"), { hidden: !error, textContent: error?.message ?? "" });
}
