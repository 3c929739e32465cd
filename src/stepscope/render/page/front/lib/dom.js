// Elements. Nothing here or elsewhere parses a string as HTML, so users' names stay text.

/**
 * `h("td.number", {title}, ...children)`. The attributes may be left out, and so are null and false children.
 * @returns {HTMLElement}
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") for (const [key, setting] of Object.entries(value)) element.style.setProperty(key, setting);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

/** The value of one of the style sheet's colours, for a canvas or a chart. */
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A fraction as a CSS length. */
export const share = (fraction) => `${Math.max(0, Math.min(1, fraction || 0)) * 100}%`;

const tip = h(".tooltip", { role: "tooltip" });

export function showTip(event, ...content) {
  document.body.append(fill(tip, content));
  const [width, height] = [tip.offsetWidth + 14, tip.offsetHeight + 14];
  tip.style.left = `${Math.max(4, event.clientX + (event.clientX + width > innerWidth - 16 ? -width : 14))}px`;
  tip.style.top = `${Math.max(4, event.clientY + (event.clientY + height > innerHeight ? -height : 14))}px`;
}

export const hideTip = () => tip.remove();
