// Builds elements. A string only ever becomes a text node.

export const $ = (selector) => document.querySelector(selector);

/** `el("p.note", {title: "…"}, "text", child)`. The properties may be left out, and so may any child. */
export function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  for (const child of rest.flat()) if (child) element.append(child);
  return element;
}

/** Every second part is a hidden character that the server spelt out. */
export const marked = (parts) =>
  parts.map((part, index) => (index % 2 ? el("mark", { title: "A hidden character, spelt out" }, part) : part));

/** Writing the same text again would drop the reader's selection, and be read out again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Hides an element and keeps its place, so that its neighbours stay where they are. */
export const setPresent = (element, isPresent) => element.classList.toggle("absent", !isPresent);

export function onTabs(tabs, chosen) {
  for (const tab of tabs.children) {
    tab.onclick = () => {
      for (const each of tabs.children) each.ariaPressed = each === tab;
      chosen(tab.dataset);
    };
  }
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function age(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}
