// The model's layers, and what the chosen one runs.

import { fill, h } from "../lib/dom.js";
import { count, duration, flops, known, layerName, percent, size } from "../lib/format.js";
import { ancestors, flameGraph, nest, treeTable } from "../lib/layer_tree.js";
import { descending, grouped, total } from "../lib/rows.js";
import { stepChart } from "../lib/step_chart.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, choice, empty, facts, legend, note, searchBox, toggle, toolbar, tracingCost } from "../lib/widgets.js";

const PASSES = ["forward", "backward"];

export default {
  title: "Layers",
  order: 30,
  ofRank: true,
  evidence: ({ model, layer }) => layer != null && { model, layer },
  render(page) {
    const rows = page.rows("layers");
    if (!rows.some((row) => row.name != null)) {
      return (
        page.onOtherRanks("layers") ??
        empty(
          "No layers here",
          "stepscope names the layers in every window that it traces, which takes more than `--skip` steps and `--steps` above 0. A trace from torch.profiler has them only with `with_stack=True`.",
          "stepscope run train.py",
        )
      );
    }
    const nodes = nest(rows);
    const hasDevice = rows.some((row) => row.forward_device_us);
    const state = {
      nodes,
      chosen:
        nodes.find(({ row }) => row.model === page.choices.model && row.name === page.choices.layer) ??
        nodes.find(({ row }) => row.name != null),
      passes: PASSES.filter((pass) => rows.some((row) => known(row[`${pass}_us`]) || known(row[`${pass}_device_us`]))),
      suffix: hasDevice ? "_device_us" : "_us",
      time: (node, pass) => node.row[pass + state.suffix],
    };
    const panel = h("");
    const parts = [treeTable(state, choose), flameGraph(state, choose)];
    let closing = new AbortController();
    page.signal.addEventListener("abort", () => closing.abort());

    function change(changes) {
      Object.assign(state, changes);
      for (const part of parts) part.draw();
    }

    function choose(node) {
      for (const above of ancestors(node)) above.isOpen = true;
      page.remember({ model: node.row.model, layer: node.row.name });
      change({ chosen: node });
      closing.abort();
      closing = new AbortController();
      fill(panel, details({ ...page, signal: closing.signal }, node.row, state.suffix));
    }

    function chooseSide(suffix) {
      state.suffix = suffix;
      choose(state.chosen);
    }

    choose(state.chosen);
    page.shown.then(() => parts[0].element.querySelector("[aria-selected=true]").scrollIntoView({ block: "nearest" }));
    return [
      card(
        "Flame graph",
        "means for each traced step · double-click a layer to widen it",
        toolbar(
          hasDevice &&
            choice(
              "Time on",
              [
                ["_device_us", "Device time"],
                ["_us", "Host time"],
              ],
              state.suffix,
              chooseSide,
            ),
          legend(...state.passes.map((pass) => [pass])),
        ),
        parts[1].element,
      ),
      h(
        ".with-panel",
        card(
          "Layers",
          "times include children",
          toolbar(
            searchBox("Search layers", "", (query) => change({ query })),
            toggle("Slowest first", false, (bySize) => change({ bySize })),
          ),
          parts[0].element,
          tracingCost(page),
        ),
        panel,
      ),
    ];
  },
};

function details(page, layer, suffix) {
  const isInside = (row) =>
    layer.name != null &&
    row.model === layer.model &&
    (layer.name === "" || `${row.layer}.`.startsWith(`${layer.name}.`));
  const work = page.rows("layer_work").filter(isInside);
  const both = (side) =>
    PASSES.filter((pass) => known(layer[pass + side]))
      .map((pass) => `${duration(layer[pass + side])} ${pass}`)
      .join(", ") || null;
  const element = card(
    layerName(layer.model, layer.name),
    layer.name && layer.type,
    facts(
      ["Host", both("_us")],
      ["Device", both("_device_us")],
      layer.estimated > 0 && ["Estimated", `${percent(layer.estimated)}, a share of kernels fused across layers`],
      known(layer.flops) && ["Arithmetic", flops(layer.flops)],
      known(layer.activation_bytes) && ["Kept for backward", size(layer.activation_bytes)],
    ),
    eachStep(page, layer, suffix),
    workTable(
      "Operator",
      work.filter((row) => row.kind === "operator"),
    ),
    workTable(
      "Kernel",
      work.filter((row) => row.kind === "kernel"),
    ),
    work.length > 0 &&
      work.every((row) => !row.shapes) &&
      note("Record with --shapes to see each operator's input shapes."),
  );
  element.dataset.panel = "";
  return element;
}

function eachStep(page, layer, suffix) {
  const rows = descending(
    page.rows("layer_steps").filter((row) => row.model === layer.model && row.name === layer.name),
    (row) => -row.step,
  );
  if (!rows.length) return null;
  const steps = {
    step: rows.map((row) => row.step),
    phases: rows.flatMap((row) => PASSES.map((pass) => row[pass + suffix])),
  };
  const stride = page.detail.layer_steps_stride;
  return [
    stepChart(page, steps, PASSES, { height: 140 }).canvas,
    stride > 1 && note(`This page holds one in ${count(stride)} of the traced steps.`),
  ];
}

function workTable(noun, work) {
  const rows = [...grouped(work, (row) => JSON.stringify([row.name, row.shapes, row.is_backward])).values()].map(
    (alike) => ({
      ...alike[0],
      calls: total(alike, "calls"),
      time: total(alike, known(alike[0].per_step_us) ? "per_step_us" : "self_us"),
    }),
  );
  return (
    rows.length > 0 &&
    table(
      rows,
      [
        names(noun, "name", {
          cell: (row) => [row.name, row.shapes && h("p.note", { title: row.shapes }, row.shapes)],
        }),
        rows.some((row) => row.is_backward) && words("Pass", (row) => PASSES[Number(row.is_backward)]),
        numbers(known(rows[0].per_step_us) ? "Each step" : "Time", "time", duration, {
          bar: (row) => PASSES[Number(row.is_backward)],
          help: "Self time, in this layer and its children",
        }),
      ],
      { sort: known(rows[0].per_step_us) ? "Each step" : "Time", limit: 8 },
    )
  );
}
