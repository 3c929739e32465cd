// The model's layers, and what the chosen one runs.

import { flameGraph } from "../layers/flame.js";
import { layerPanel } from "../layers/panel.js";
import { ancestors, nest, PASSES, treeTable } from "../layers/tree.js";
import { fill, h } from "../lib/dom.js";
import { card, choice, legend, note, searchBox, toggle, toolbar } from "../lib/widgets.js";

const SIDES = [
  ["device", "Device time"],
  ["host", "Host time"],
];

/** @type {View<LayersSheet>} */
export default {
  title: "Layers",
  order: 30,
  ofRank: true,
  render(page, sheet) {
    const { model, layer, each } = page.choices;
    const isSummed = sheet.summed.length > 0 && !each;
    const nodes = nest(isSummed ? sheet.summed : sheet.each);
    const hasDevice = nodes.some((node) => node.forward_device_us);
    const usualSide = sheet.on_device ? "device" : "host";
    const side = (hasDevice && page.choices.side) || usualSide;
    const isOfModel = (node, name) => node.model === (name ?? node.model);
    const evidence = page.evidence("layers");
    const state = {
      nodes,
      chosen: nodes.find((node) => isOfModel(node, model) && node.names.includes(layer)) ?? nodes[0],
      side: side === "device" ? "_device_us" : "_us",
      hasShare: side === usualSide,
      isMarked: (node) =>
        Boolean(evidence) &&
        isOfModel(node, evidence.row.model) &&
        node.names.some((name) => evidence.names.includes(name)),
    };
    const [tree, flame, panel] = [treeTable(page, state, choose), flameGraph(page, state, choose), h(".panel")];
    let closing = new AbortController();

    function show(node) {
      state.chosen = node;
      for (const above of ancestors(node)) above.isOpen = true;
      tree.draw();
      flame.select();
      closing.abort();
      closing = new AbortController();
      const signal = AbortSignal.any([closing.signal, page.signal]);
      fill(panel, layerPanel(Object.create(page, { signal: { value: signal } }), sheet, node, state.side));
    }

    function choose(node) {
      page.remember({ model: node.model, layer: node.names[0] });
      show(node);
    }

    for (const above of nodes.filter(state.isMarked).flatMap(ancestors)) above.isOpen = true;
    flame.draw();
    show(state.chosen);
    page.shown.then(() => tree.element.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" }));
    return [
      card(
        "Flame graph",
        `${sheet.period} · double-click a layer to widen it`,
        toolbar(
          hasDevice && choice("Time on", SIDES, side, (chosen) => page.change({ side: chosen })),
          sheet.summed.length > 0 &&
            toggle("Sum repeated blocks", isSummed, (sums) => page.change({ each: sums ? null : 1 })),
          legend(...PASSES.map((pass) => [pass])),
        ),
        flame.element,
      ),
      h(
        ".with-panel",
        card(
          "Layers",
          "times include children",
          toolbar(searchBox(page, "search", "Search layers", tree.draw)),
          tree.element,
          note(sheet.tracing),
        ),
        panel,
      ),
    ];
  },
};
