// Layers as a table that folds.

import { fill, h } from "../lib/dom.js";
import { duration, flops, howMany, percent, query, size, stretch } from "../lib/format.js";
import { columnsOf, names, numbers } from "../lib/table.js";
import { note } from "../lib/widgets.js";

/** @typedef {LayerNode & {parent: Branch | null, children: Branch[], isOpen: boolean}} Branch */

export const PASSES = ["forward", "backward"];
const MOST_OPEN_ROWS = 40;
const WORTH_MARKING = 0.1;

/**
 * Joins each layer to its parent, and opens as many levels as fit.
 * @param {LayerNode[]} nodes
 */
export function nest(nodes) {
  const lastAt = [];
  const down = (depth) => nodes.filter((node) => node.depth <= depth).length;
  let openDepth = 1;
  while (down(openDepth) < nodes.length && down(openDepth + 1) <= MOST_OPEN_ROWS) openDepth++;
  return nodes.map((node) => {
    /** @type {Branch} */
    const branch = { ...node, parent: lastAt[node.depth - 1] ?? null, children: [], isOpen: node.depth < openDepth };
    branch.parent?.children.push(branch);
    lastAt[node.depth] = branch;
    return branch;
  });
}

export const ancestors = (node) => (node.parent ? [node.parent, ...ancestors(node.parent)] : []);

/** @param {LayerNode} node */
export const nameOf = ({ label, type, names: all }) => [
  label,
  all.length > 1 && h("span.repeats", ` ×${all.length}`),
  !label.includes(type) && h("span.note", ` ${type}`),
];

/** @type {(side: string) => Column<LayerNode>[]} */
export const timeColumns = (side) =>
  PASSES.map((pass) =>
    numbers(pass[0].toUpperCase() + pass.slice(1), (node) => node[pass + side], duration, { bar: pass }),
  );

/** @type {Column<LayerNode>} */
export const SHARE = numbers("Share", "share", percent, {
  cell: (node) => (node.estimated > WORTH_MARKING ? "~" : "") + percent(node.share),
  help: "Of a traced step. ~ is partly an estimate: a share of kernels that were fused across layers.",
});

/**
 * @param {Page} page
 * @param {{nodes: Branch[], chosen: Branch, side: string, hasShare: boolean, isMarked: (node: Branch) => boolean}} state
 */
export function treeTable(page, state, choose) {
  const spreadOf = (node) => (state.side === "_us" ? node.host_spread : node.device_spread);
  const indented = (node) =>
    h("span", { style: { "padding-left": `${node.depth * 14}px` } }, h("span.fold"), nameOf(node));
  /** @type {Column<Branch>[]} */
  const wanted = [
    names("Layer", "path", { cell: indented }),
    ...timeColumns(state.side),
    state.hasShare && SHARE,
    numbers("Spread", (node) => spreadOf(node) && spreadOf(node)[1] - spreadOf(node)[0], duration, {
      cell: (node) => (spreadOf(node) ? stretch(spreadOf(node)) : duration(null)),
      help: "The least and the most of both passes in a traced step",
    }),
    numbers("Exposed comm", "exposed_comm_us", duration),
    numbers("Calls", "calls", howMany),
    numbers("FLOPs", "flops", flops),
    numbers("Kept", "activation_bytes", size, { help: "For backward" }),
  ];
  const { head, cells, sorter } = columnsOf(page, "sort", state.nodes, wanted, { redraw: draw });
  const [body, footer] = [h("tbody", { onkeydown }), h("")];
  const element = h(".scrolls.tree", h("table", { role: "treegrid", "aria-label": "Layers" }, head, body), footer);
  let shown = [];

  function listed() {
    const [sought, sorted] = [query(page.choices.search), sorter()];
    const matches =
      sought && state.nodes.filter((node) => query(`${node.path} ${node.type} ${node.names}`).includes(sought));
    const found = matches && new Set(matches.flatMap((node) => [node, ...ancestors(node)]));
    const walk = (nodes) =>
      sorted(nodes.filter((node) => !found || found.has(node))).flatMap((node) => [
        node,
        ...(found || node.isOpen ? walk(node.children) : []),
      ]);
    return walk(state.nodes.filter((node) => !node.parent));
  }

  function fold(node, isOpen) {
    node.isOpen = isOpen;
    draw();
  }

  function onkeydown(event) {
    const node = state.chosen;
    const place = shown.indexOf(node);
    const action = {
      ArrowDown: () => choose(shown[place + 1] ?? node),
      ArrowUp: () => choose(shown[place - 1] ?? node),
      ArrowRight: () => fold(node, true),
      ArrowLeft: () => (node.isOpen && node.children.length ? fold(node, false) : choose(node.parent ?? node)),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  function row(node) {
    const isChosen = node === state.chosen;
    const onclick = (event) => {
      if (event.target.matches(".fold") || isChosen) node.isOpen = !node.isOpen;
      choose(node);
    };
    const attributes = {
      onclick,
      tabindex: isChosen ? 0 : -1,
      "aria-selected": isChosen,
      "aria-level": node.depth + 1,
      "aria-expanded": node.children.length ? Boolean(query(page.choices.search)) || node.isOpen : null,
      "data-layer": node.path,
    };
    return h(state.isMarked(node) ? "tr.marked" : "tr", attributes, cells(node));
  }

  function draw() {
    const [hadFocus, { scrollTop }] = [body.contains(document.activeElement), element];
    shown = listed();
    fill(body, shown.map(row));
    fill(footer, !shown.length && note("Nothing matches."));
    element.scrollTop = scrollTop;
    if (hadFocus) /** @type {HTMLElement} */ (body.querySelector("[aria-selected=true]"))?.focus();
  }

  return { element, draw };
}
