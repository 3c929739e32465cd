// A table that sorts, searches, and draws only as many rows as are asked for. The address keeps all three.

import { fill, h } from "./dom.js";
import { count, known, query, text } from "./format.js";
import { largest, picker } from "./rows.js";
import { link, meter, searchBox, toolbar } from "./widgets.js";

const COLLATOR = new Intl.Collator("en", { numeric: true });
const MORE_ROWS = 200;

/** @type {<Row>(label: string, key: Field<Row>, options?: Partial<Column<Row>>) => Column<Row>} */
export const words = (label, key, options) => ({ label, value: picker(key), format: text, isText: true, ...options });

/** @type {typeof words} */
export const names = (label, key, options) => words(label, key, { isWide: true, ...options });

/** @type {<Row>(label: string, key: Field<Row>, format: Column<Row>["format"], options?: Partial<Column<Row>>) => Column<Row>} */
export const numbers = (label, key, format, options) => ({ label, value: picker(key), format, ...options });

/**
 * The columns in which something was measured, with headings that sort.
 * @param {Page} page
 * @param {Column<unknown>[]} all
 */
export function columnsOf(page, sortKey, rows, all, { sort = null, redraw }) {
  const columns = all.filter((column) => column && rows.some((row) => known(column.value(row))));
  const scales = columns.map((column) => column.bar && largest(rows, (row) => Math.abs(column.value(row))));
  const order = () => {
    const [, minus, label] = (page.choices[sortKey] ?? "").match(/^(-?)(.*)$/s);
    const chosen = columns.find((column) => column.label === label);
    return { column: chosen ?? columns.find((column) => column.label === sort), isReversed: Boolean(chosen && minus) };
  };
  function sortBy(column) {
    const now = order();
    page.remember({ [sortKey]: (now.column === column && !now.isReversed ? "-" : "") + column.label });
    redraw();
  }
  const headers = columns.map((column) =>
    h(
      `th.${style(column)}${column.bar ? ".over-meter" : ""}`,
      { scope: "col", title: column.help },
      h("button", { onclick: () => sortBy(column) }, column.label),
    ),
  );
  return {
    columns,
    head: h("thead", h("tr", headers)),
    cells: (row) => columns.map((column, index) => cell(row, column, scales[index])),
    /** Shows the order in the headings, and returns what puts rows in it. */
    sorter() {
      const { column, isReversed } = order();
      for (const [index, header] of headers.entries()) {
        const direction = !column?.isText === isReversed ? "ascending" : "descending";
        header.ariaSort = columns[index] === column ? direction : "none";
      }
      return (some) => (column ? some.toSorted(comparison(column, isReversed)) : some);
    },
  };
}

/**
 * `id` sets its choices apart from those of a view's other tables. `sort` is the label to start by.
 * Rows that are `marked` stand out, and the first of them is never left off. `onlyMarked` hides the others.
 * @template Row
 * @param {Page} page
 * @param {Row[]} rows
 * @param {(Column<NoInfer<Row>> | false)[]} all
 * @param {{id?: string, sort?: string, search?: boolean, limit?: number, marked?: (row: Row) => unknown, onlyMarked?: boolean}} options
 */
export function table(page, rows, all, { id, sort, search, limit = 50, marked, onlyMarked } = {}) {
  const key = (name) => (id ? `${id}-${name}` : name);
  const wanted = all.filter((column) => column !== false);
  const { columns, head, cells, sorter } = columnsOf(page, key("sort"), rows, wanted, { sort, redraw: draw });
  const [body, footer] = [h("tbody"), h(".more")];

  function draw() {
    const sought = search ? query(page.choices[key("search")]) : "";
    const most = Number(page.choices[key("rows")]) || limit;
    const matches = (row) =>
      columns.some((each) => each.isText && query(String(each.value(row) ?? "")).includes(sought));
    const found = sorter()(rows.filter((row) => (!sought || matches(row)) && (!marked || !onlyMarked || marked(row))));
    const first = marked && !onlyMarked ? found.findIndex(marked) : -1;
    const shown = found.filter((_, index) => index < most || index === first);
    fill(
      body,
      shown.map((row) => h(marked?.(row) ? "tr.marked" : "tr", cells(row))),
    );
    const showMore = () => {
      page.remember({ [key("rows")]: most + MORE_ROWS });
      draw();
    };
    fill(
      footer,
      !found.length && h("span.note", "Nothing matches."),
      found.length > shown.length && [
        h("span.note", `${count(shown.length)} of ${count(found.length)} rows`),
        link("Show more", showMore),
      ],
    );
  }

  draw();
  const box = search && toolbar(searchBox(page, key("search"), "Search", draw));
  return h("", box, h(".scrolls", h("table", head, body)), footer);
}

/**
 * The options that leave a table only the rows that a finding names, while its evidence of this kind is on show.
 * @param {Page} page
 */
export function onlyEvidence(page, kind, nameOf = (row) => row.name) {
  const names = page.evidence(kind)?.names;
  return { marked: names && ((row) => names.includes(nameOf(row))), onlyMarked: true };
}

function cell(row, column, scale) {
  const value = column.value(row);
  const shown = column.cell ? column.cell(row) : column.format(value);
  const colour = typeof column.bar === "function" ? column.bar(row) : column.bar;
  const content = colour ? meter(shown, Math.abs(value) / scale, colour) : shown;
  return h(`td.${style(column)}`, { title: column.isText && !column.wraps ? value : null }, content);
}

const style = (column) =>
  (column.isWide ? "name" : column.isText ? "words" : "number") + (column.wraps ? ".wraps" : "");

/** Names go up and numbers down. What was not measured comes last either way. */
function comparison(column, isReversed) {
  return (first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (!known(a) || !known(b)) return Number(known(b)) - Number(known(a));
    return (
      (typeof a === "string" ? COLLATOR.compare(a, b) : (b - a) * (column.isText ? -1 : 1)) * (isReversed ? -1 : 1)
    );
  };
}
