// The rows of `layers` as a tree: a table that folds, and a flame graph.

import { fill, h, hideTip, share, showTip } from "./dom.js";
import { count, duration, flops, known, layerName, percent, size } from "./format.js";
import { largest, total } from "./rows.js";
import { link, meter, note } from "./widgets.js";

const MOST_OPEN_ROWS = 40;

/** Nodes `{row, parent, children, depth, label}`, each under the nearest layer that its name lies in. */
export function nest(rows) {
  const key = (model, name) => JSON.stringify([model, name]);
  const nodes = new Map(rows.map((row) => [key(row.model, row.name), { row, children: [] }]));
  for (const node of nodes.values()) {
    let { name } = node.row;
    while (name && !node.parent)
      node.parent = nodes.get(key(node.row.model, (name = name.slice(0, Math.max(0, name.lastIndexOf("."))))));
    node.parent?.children.push(node);
    node.label = node.parent?.row.name
      ? node.row.name.slice(node.parent.row.name.length + 1)
      : layerName(node.row.model, node.row.name);
  }
  const all = [...nodes.values()];
  for (const node of all) node.depth = ancestors(node).length;
  let openDepth = 1;
  const down = (depth) => all.filter((node) => node.depth <= depth).length;
  while (down(openDepth) < all.length && down(openDepth + 1) <= MOST_OPEN_ROWS) openDepth++;
  for (const node of all) node.isOpen = node.depth < openDepth;
  return all;
}

export const ancestors = (node) => (node.parent ? [node.parent, ...ancestors(node.parent)] : []);

/** `state` has `nodes`, `chosen`, `query`, `bySize`, `passes` and `time(node, pass)`. */
export function treeTable(state, choose) {
  const element = h(".scrolls.tree");
  const extras = [
    ["Calls", "calls", count],
    ["FLOPs", "flops", flops],
    ["Kept", "activation_bytes", size],
    ...(state.nodes.some(({ row }) => row.estimated) ? [["Estimated", "estimated", percent]] : []),
  ].filter(([, key]) => state.nodes.some(({ row }) => known(row[key])));
  let shown = [];

  function listed() {
    const matches =
      state.query &&
      state.nodes.filter(({ row }) =>
        `${layerName(row.model, row.name)} ${row.type ?? ""}`.toLowerCase().includes(state.query),
      );
    const wanted = matches && new Set(matches.flatMap((node) => [node, ...ancestors(node)]));
    const both = (node) => state.time(node, "forward") + state.time(node, "backward");
    const walk = (nodes) =>
      (state.bySize ? [...nodes].sort((a, b) => both(b) - both(a)) : nodes)
        .filter((node) => !wanted || wanted.has(node))
        .flatMap((node) => [node, ...(wanted || node.isOpen ? walk(node.children) : [])]);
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

  function row(node, scale) {
    const isChosen = node === state.chosen;
    const onclick = (event) => {
      if (event.target.matches(".fold") || isChosen) node.isOpen = !node.isOpen;
      choose(node);
    };
    const isExpanded = node.children.length ? Boolean(state.query) || node.isOpen : null;
    const name = layerName(node.row.model, node.row.name);
    return h(
      "tr",
      {
        onclick,
        tabindex: isChosen ? 0 : -1,
        "aria-selected": isChosen,
        "aria-level": node.depth + 1,
        "aria-expanded": isExpanded,
        "data-layer": name,
      },
      h(
        "td.name",
        { title: name, style: { "padding-left": `${node.depth * 14}px` } },
        h("span.fold"),
        node.label,
        node.row.type !== node.label && h("span.note", node.row.type),
      ),
      state.passes.map((pass) =>
        h("td.number", meter(duration(state.time(node, pass)), state.time(node, pass) / scale, pass)),
      ),
      extras.map(([, key, format]) => h("td.number", format(node.row[key]))),
    );
  }

  function draw() {
    const hadFocus = element.contains(document.activeElement);
    const { scrollTop } = element;
    const scale = largest(state.nodes, (node) => Math.max(state.time(node, "forward"), state.time(node, "backward")));
    shown = listed();
    fill(
      element,
      h(
        "table",
        { role: "treegrid", "aria-label": "Layers", onkeydown },
        h(
          "thead",
          h(
            "tr",
            h("th", "Layer"),
            state.passes.map((pass) => h("th.number.over-meter", pass[0].toUpperCase() + pass.slice(1))),
            extras.map(([label]) => h("th.number", label)),
          ),
        ),
        h(
          "tbody",
          shown.map((node) => row(node, scale)),
        ),
      ),
      !shown.length && note("Nothing matches."),
    );
    element.scrollTop = scrollTop;
    if (hadFocus) element.querySelector("[aria-selected=true]")?.focus();
  }

  return { element, draw };
}

/** Forward beside backward, each layer as wide as its time. A double click makes a layer the whole width. */
export function flameGraph(state, choose) {
  const element = h("");
  let top = null;

  function zoom(node) {
    top = node;
    draw();
  }

  function draw() {
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
    const roots = top ? [top] : state.nodes.filter((node) => !node.parent);
    const whole = total(roots, (node) => state.time(node, "forward") + state.time(node, "backward"));
    const boxes = [];
    let rows = 0;

    function lay(nodes, pass, left, room, depth) {
      // A layer that is called from outside its parent can make the children outlast it.
      const squeeze = Math.min(1, room / (total(nodes, (node) => state.time(node, pass)) / whole));
      for (const node of nodes) {
        const time = state.time(node, pass);
        const width = (time / whole) * squeeze || 0;
        const name = layerName(node.row.model, node.row.name);
        if (width > 0.002) {
          rows = Math.max(rows, depth + 1);
          boxes.push(
            h(
              "button",
              {
                style: { left: share(left), width: share(width), top: `${depth * 22}px`, "--phase": `var(--${pass})` },
                "aria-pressed": node === state.chosen,
                "aria-label": `${name}, ${pass}`,
                "data-key": boxes.length,
                onclick: (event) => (event.detail === 2 ? zoom(node) : choose(node)),
                onpointermove: (event) =>
                  showTip(
                    event,
                    h("b", name),
                    note(node.row.type),
                    h("p", `${pass}: ${duration(time)}, ${percent(time / whole, 1)} of what is shown`),
                  ),
                onpointerleave: hideTip,
              },
              width > 0.025 && node.label,
            ),
          );
          lay(node.children, pass, left, width, depth + 1);
        }
        left += width;
      }
      return left;
    }

    lay(roots, "backward", lay(roots, "forward", 0, 1, 0), 1, 0);
    fill(
      element,
      h(".flame", { style: { height: `${rows * 22}px` } }, boxes),
      top && link("← All layers", () => zoom(null)),
    );
    if (focused) element.querySelector(`[data-key="${focused}"]`)?.focus();
  }

  return { element, draw };
}
