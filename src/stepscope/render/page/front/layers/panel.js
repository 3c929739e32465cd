// One layer: its times, its steps, its lines and what it runs.

import { stepChart } from "../charts/steps.js";
import { h } from "../lib/dom.js";
import { count, duration, flops, howMany, known, percent, size } from "../lib/format.js";
import { descending, grouped, total } from "../lib/rows.js";
import { names, numbers, table } from "../lib/table.js";
import { card, facts, lineLink, note } from "../lib/widgets.js";
import { PASSES } from "./tree.js";

const MOST_LINES = 6;

/**
 * @param {Page} page
 * @param {LayersSheet} sheet
 * @param {LayerNode} node
 */
export function layerPanel(page, sheet, node, side) {
  const own = new Set(node.names);
  const isUnder = (name) =>
    own.has(name) || (name !== "" && isUnder(name.slice(0, Math.max(0, name.lastIndexOf(".")))));
  const isInside = (row) => row.model === node.model && isUnder(row.layer);
  const work = sheet.work.filter(isInside);
  const lines = [...grouped(sheet.lines.filter(isInside), (row) => `${row.file}:${row.line}`).values()];
  const both = (suffix) =>
    PASSES.filter((pass) => known(node[pass + suffix]))
      .map((pass) => `${duration(node[pass + suffix])} ${pass}`)
      .join(", ") || null;
  const element = card(
    node.path,
    [node.type !== node.path && node.type, node.names.length > 1 && `the sum of ${node.names.length}`]
      .filter(Boolean)
      .join(", "),
    facts(
      ["Host", both("_us")],
      ["Device", both("_device_us")],
      known(node.exposed_comm_us) && [
        "Communication",
        `${duration(node.exposed_comm_us)} exposed, ${duration(node.hidden_comm_us)} hidden`,
      ],
      node.estimated > 0 && ["Estimated", `${percent(node.estimated)}, a share of kernels fused across layers`],
      known(node.flops) && ["Arithmetic", flops(node.flops)],
      known(node.activation_bytes) && ["Kept for backward", size(node.activation_bytes)],
      lines.length > 0 && [
        "Lines",
        [
          lines.slice(0, MOST_LINES).map(([row]) => h("p.one-line", lineLink(page, row.file, row.line, row.label))),
          lines.length > MOST_LINES && note(`and ${count(lines.length - MOST_LINES)} more`),
        ],
      ],
    ),
    eachStep(page, sheet, node, side),
    workTable(
      page,
      "Operator",
      work.filter((row) => row.kind === "operator"),
    ),
    workTable(
      page,
      "Kernel",
      work.filter((row) => row.kind === "kernel"),
    ),
  );
  element.dataset.panel = "";
  return element;
}

function eachStep(page, { steps: step, stride }, { by_step: times }, side) {
  if (!times) return null;
  const passes = side === "_us" ? times.slice(0, 2) : times.slice(2);
  const phases = step.flatMap((_, index) => passes.map((pass) => pass[index]));
  return [
    stepChart(page, { step, phases }, PASSES, { height: 150 }).element,
    stride > 1 && note(`This page holds one in ${count(stride)} of the traced steps.`),
  ];
}

/**
 * @param {Page} page
 * @param {LayerWork[]} work
 */
function workTable(page, noun, work) {
  const rows = [...grouped(work, (row) => JSON.stringify([row.name, row.is_backward])).values()].map((alike) => {
    const [first, ...others] = descending([...grouped(alike, "shapes").values()], (some) => total(some, "us"));
    const shapes = first[0].shapes && first[0].shapes + (others.length ? ` and ${count(others.length)} more` : "");
    return {
      name: first[0].name,
      is_backward: first[0].is_backward,
      shapes,
      calls: total(alike, "calls"),
      us: total(alike, "us"),
    };
  });
  const passOf = (row) => PASSES[Number(row.is_backward)];
  return (
    rows.length > 0 &&
    table(
      page,
      rows,
      [
        names(noun, "name", {
          cell: (row) => [row.name, h("p.note", { title: row.shapes }, passOf(row), " ", row.shapes)],
        }),
        numbers("Calls", "calls", howMany),
        numbers("Time", "us", duration, { bar: passOf, help: "Self time, in this layer and its children" }),
      ],
      { id: noun.toLowerCase(), sort: "Time", limit: 8 },
    )
  );
}
