// The pieces that views are built from.

import { h, share } from "./dom.js";
import { fileName, layerName, percent } from "./format.js";

export const note = (...children) => h("p.note", children);
export const code = (text) => h("code", text);
/** Text in which what stands between backticks is code. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((piece, place) => (place % 2 ? code(piece) : piece));
export const link = (label, onclick) => h("button.link", { onclick }, label);
export const toolbar = (...children) => h(".toolbar", children);
export const caution = (...children) => h("p.caution", children);
export const swatch = (colour) => h("i.swatch", { style: { background: `var(--${colour})` } });
export const legend = (...entries) =>
  h(
    ".legend",
    entries.map(([colour, label]) => h("span", swatch(colour), label ?? colour)),
  );

/** A `Phrase` from Python. Without one there is no paragraph. */
export const spoken = (phrase, selector = "p") =>
  phrase.length > 0 &&
  h(
    selector,
    phrase.map(([words, tone]) => h(tone ? `span.${tone}` : "span", words)),
  );

/** @param {Page} page */
export function lineLink(page, file, line, label = `${fileName(file ?? "")}:${line}`, place = {}) {
  if (file == null) return label;
  const element = page.report.has_source
    ? link(label, () => page.go({ view: "source", file, line, ...place }))
    : h("span", label);
  return Object.assign(element, { title: `${file}:${line}` });
}

/** @param {Page} page */
export const layerLink = (page, model, layer, label = layerName(model, layer), place = {}) =>
  link(label, () => page.go({ view: "layers", each: 1, model, layer, ...place }));

export function card(title, remark, ...children) {
  const header = h("header", h("h2", title), remark && h("span.note", remark));
  return h("section.card", { "aria-label": title }, header, children);
}

/** @returns {sheet is Absence} */
export const isAbsent = (sheet) => sheet?.absent != null;

/**
 * What a view shows in place of data: what is missing, why, and any command that would give it.
 * @param {{absent: string, why: string, command?: string}} absence
 */
export function empty({ absent, why, command }) {
  return h(".empty", h("h2", absent), why && h("p", withCode(why)), command && h("pre", command));
}

/** Large figures in a row, each `[label, value, remark]`. */
export function figures(...entries) {
  const figure = ([label, value, remark]) =>
    h(".figure", { "data-figure": label }, h("span.note", label), h("strong", value), remark && h("span.note", remark));
  return h(".figures", entries.filter(Boolean).map(figure));
}

/** Labels and values. A pair whose value is unknown is left out. */
export function facts(...pairs) {
  const known = pairs.filter((pair) => pair && pair[1] != null);
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/**
 * A whole as one bar, with a key below.
 * @param {Part[]} parts
 */
export function split(parts, format) {
  const entry = ({ label, colour, value, share }) =>
    h("span", { "data-part": label }, swatch(colour), label, h("b", format(value)), h("span.note", percent(share)));
  return h(".split", stack(parts, format), h(".key", parts.map(entry)));
}

/** @param {Part[]} parts */
export function stack(parts, format, scale = 1) {
  const piece = (part) =>
    h("i", {
      title: `${part.label}: ${format(part.value)}`,
      style: { width: share(part.share * scale), background: `var(--${part.colour})` },
    });
  return h(".stack", parts.filter((part) => part.value > 0).map(piece));
}

/** A figure with a bar of its size. */
export function meter(text, fraction, colour = "bar") {
  const bar = h("i", { style: { width: share(fraction), background: `var(--${colour})` } });
  return h(".meter", h("span", text), h(".rail", bar));
}

/** A change and its interval, each a fraction, on an axis from `-reach` to `reach`. */
export function interval([middle, low, high], reach, tone) {
  const at = (value) => share(0.5 + value / reach / 2);
  return h(
    ".interval",
    { title: "The upright line is no change", style: { color: `var(--${tone})` } },
    h("i.range", { style: { left: at(low), right: at(-high) } }),
    h("i.point", { style: { left: at(middle) } }),
  );
}

/** Buttons of which one is pressed. `options` are `[value, label]`. */
export function choice(label, options, chosen, onchange) {
  const button = ([value, text]) =>
    h("button", { "aria-pressed": value === chosen, onclick: () => onchange(value) }, text);
  return h(".choice", { role: "group", "aria-label": label }, options.map(button));
}

export function select(label, options, chosen, onchange) {
  const items = options.map(([value, text]) => h("option", { selected: value === chosen ? "" : null }, String(text)));
  const menu = h(
    "select",
    { "aria-label": label, onchange: ({ target }) => onchange(options[target.selectedIndex][0]) },
    items,
  );
  return h("label.field", h("span.note", label), menu);
}

export function toggle(label, checked, onchange) {
  const state = { checked: checked ? "" : null, onchange: ({ target }) => onchange(target.checked) };
  return h("label.field", h("input", { type: "checkbox", "aria-label": label, ...state }), label);
}

/**
 * It keeps what is typed in the address, under `key`.
 * @param {Page} page
 */
export function searchBox(page, key, label, redraw) {
  function oninput({ target }) {
    page.remember({ [key]: target.value || null });
    redraw();
  }
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: page.choices[key], oninput });
}

export const keys = (...entries) =>
  h(
    "p.note.keys",
    entries.map(([pressed, does]) =>
      h(
        "span",
        pressed.map((key) => h("kbd", key)),
        does,
      ),
    ),
  );
