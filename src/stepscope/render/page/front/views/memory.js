// What holds the memory at its peak, how it moves through a step and the run, and what to checkpoint.

import { chart, SIZE_AXIS, STEP_AXIS, TIME_AXIS } from "../charts/chart.js";
import { colour, h } from "../lib/dom.js";
import { outOfMemory } from "../lib/failures.js";
import { count, duration, known, layerName, size } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, empty, figures, isAbsent, layerLink, legend, split } from "../lib/widgets.js";

/** @type {View<MemorySheet>} */
export default {
  title: "Memory",
  order: 62,
  ofRank: true,
  render: (page, sheet) => [
    outOfMemory(page),
    !isAbsent(sheet.peaks) && sheet.peaks.map((each) => peak(page, each)),
    h(".columns", checkpointing(page, sheet), activations(page, sheet)),
    sheet.through_run.map((use) => throughRun(page, use)),
    isAbsent(sheet.peaks) && empty(sheet.peaks),
  ],
};

/**
 * @param {Page} page
 * @param {Peak} peak
 */
function peak(page, { row, holders, curve: points }) {
  return card(
    `Peak on ${row.device}`,
    known(row.step) && `in ${row.stage} step ${count(row.step)}`,
    figures(
      [
        row.is_lower_bound ? "Peak, at least" : "Peak",
        size(row.peak_bytes),
        row.is_lower_bound && "the trace omits what was held before it",
      ],
      row.phase && ["During", row.phase],
      row.layer && ["In layer", row.layer],
    ),
    holders.length > 0 && split(holders, size),
    points.length > 1 && curve(page, points),
  );
}

/**
 * @param {Page} page
 * @param {MemoryCurveRow[]} points
 */
function curve(page, points) {
  // Each level, and its phase, lasts until the next point.
  const corners = points.flatMap((point, index) => [
    point,
    { ...point, time_us: (points[index + 1] ?? point).time_us },
  ]);
  const phases = [...page.phases, null].filter((phase) => points.some((point) => point.phase === phase));
  function tip(us) {
    const point = points.findLast((each) => each.time_us <= us);
    return point && [h("b", size(point.bytes)), ` at ${duration(us)}`, point.phase && `, in ${point.phase}`];
  }
  const { element } = chart(page, {
    label: "Memory through the step",
    height: 260,
    x: TIME_AXIS,
    y: SIZE_AXIS,
    series: phases.map((phase) => ({ stroke: colour(phase ?? "bar"), fill: `${colour(phase ?? "bar")}a0` })),
    data: [
      corners.map((each) => each.time_us),
      ...phases.map((phase) => corners.map((each) => (each.phase === phase ? each.bytes : null))),
    ],
    tip,
  });
  return [legend(...phases.map((phase) => [phase ?? "bar", phase ?? "no phase"])), element];
}

/**
 * @param {Page} page
 * @param {Use} use
 */
function throughRun(page, { place, steps, bytes }) {
  function tip(step) {
    const index = Math.max(
      0,
      steps.findLastIndex((each) => each <= step + 0.5),
    );
    return [h("b", size(bytes[index])), ` at step ${count(steps[index])}`];
  }
  const series = [
    { stroke: colour(place === "host" ? "tone-2" : "tone-4"), width: 2, points: { show: steps.length < 30 } },
  ];
  const label = `Memory of the ${place} through the run`;
  const { element } = chart(page, {
    label,
    height: 220,
    x: STEP_AXIS,
    y: SIZE_AXIS,
    series,
    data: [steps, bytes],
    tip,
  });
  const ends = `${size(bytes[0])} at step ${count(steps[0])}, and ${size(bytes.at(-1))} at step ${count(steps.at(-1))}`;
  return card(
    label,
    "as the step clock noted it",
    h(page.evidence("memory")?.names.includes(place) ? ".section.marked" : ".section", ends, element),
  );
}

/** @type {(page: Page) => Column<{model: string, name: string}>} */
const layerColumn = (page) =>
  names("Layer", (row) => layerName(row.model, row.name), { cell: (row) => layerLink(page, row.model, row.name) });

/**
 * @param {Page} page
 * @param {MemorySheet} sheet
 */
function checkpointing(page, { checkpointing: rows }) {
  return (
    rows.length > 0 &&
    card(
      "Worth checkpointing",
      "best first · nested layers overlap",
      table(
        page,
        rows,
        [
          layerColumn(page),
          numbers("Frees", "freed_bytes", size, { bar: "tone-4" }),
          numbers("Adds to a step", "added_us", duration),
        ],
        { id: "checkpointing", limit: 8 },
      ),
    )
  );
}

/**
 * @param {Page} page
 * @param {MemorySheet} sheet
 */
function activations(page, { activations: rows }) {
  return (
    rows.length > 0 &&
    card(
      "Kept for backward",
      "by each layer and its children",
      table(
        page,
        rows,
        [layerColumn(page), words("Type", "type"), numbers("Activations", "activation_bytes", size, { bar: "tone-4" })],
        { id: "kept", sort: "Activations", limit: 8 },
      ),
    )
  );
}
