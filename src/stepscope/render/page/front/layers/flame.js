// Forward beside backward, each layer as wide as its time. A double click makes a layer the whole width.

import { fill, h, hideTip, share, showTip } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { total } from "../lib/rows.js";
import { link, note } from "../lib/widgets.js";
import { PASSES } from "./tree.js";

const ROW = 22;
const [NARROWEST, NARROWEST_LABEL] = [0.002, 0.025];

/** @param {Page} page */
export function flameGraph(page, state, choose) {
  const element = h("");
  /** @type {Map<HTMLElement, LayerNode>} */
  const boxes = new Map();
  const timeOf = (node, pass) => node[pass + state.side] ?? 0;

  function zoom(node) {
    page.remember({ widened: node?.path });
    draw();
  }

  function box(node, pass, left, width, depth) {
    const label = node.label + (node.names.length > 1 ? ` ×${node.names.length}` : "");
    const attributes = {
      style: { left: share(left), width: share(width), top: `${depth * ROW}px`, "--phase": `var(--${pass})` },
      "aria-label": `${node.path}, ${pass}`,
      onclick: (event) => (event.detail === 2 ? zoom(node) : choose(node)),
      onpointermove: (event) =>
        showTip(event, h("b", node.path), note(node.type), `${pass}: ${duration(timeOf(node, pass))}`),
      onpointerleave: hideTip,
    };
    return h("button", attributes, width > NARROWEST_LABEL && label);
  }

  function draw() {
    const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
    const top = state.nodes.find((node) => node.path === page.choices.widened);
    const roots = top ? [top] : state.nodes.filter((node) => !node.parent);
    const whole = total(PASSES, (pass) => total(roots, (node) => timeOf(node, pass)));
    boxes.clear();
    let rows = 0;

    function lay(nodes, pass, start, room, depth) {
      // A layer that is called from outside its parent can make the children outlast it.
      const squeeze = Math.min(1, room / (total(nodes, (node) => timeOf(node, pass)) / whole));
      let left = start;
      for (const node of nodes) {
        const width = (timeOf(node, pass) / whole) * squeeze || 0;
        if (width > NARROWEST) {
          rows = Math.max(rows, depth + 1);
          boxes.set(box(node, pass, left, width, depth), node);
          lay(node.children, pass, left, width, depth + 1);
        }
        left += width;
      }
      return left;
    }

    lay(roots, "backward", lay(roots, "forward", 0, 1, 0), 1, 0);
    fill(
      element,
      h(".flame", { style: { height: `${rows * ROW}px` } }, [...boxes.keys()]),
      top && link("← All layers", () => zoom(null)),
    );
    [...boxes.keys()].find((each) => each.ariaLabel === focused)?.focus();
    select();
  }

  /** The boxes stay, so that both clicks of a double one fall on the same element. */
  function select() {
    for (const [each, node] of boxes) each.ariaPressed = String(node === state.chosen);
  }

  return { element, draw, select };
}
