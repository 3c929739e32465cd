// What torch.compile did, on which line and in which step, and the kernels that it made.

import { stepChart } from "../charts/steps.js";
import { h } from "../lib/dom.js";
import { count, duration, percent } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, legend, lineLink, link, note } from "../lib/widgets.js";

const COLOURS = { compile: "tone-2", recompile: "tone-4", graph_break: "tone-7", fallback: "tone-8" };

/** @type {View<CompilingSheet>} */
export default {
  title: "Compiling",
  order: 55,
  ofRank: true,
  render: (page, sheet) => [
    sheet.sentence &&
      card("Compiling", null, h("p.headline.long", sheet.sentence), sheet.steps.length > 1 && bySteps(page, sheet)),
    sheet.events.length > 0 && events(page, sheet),
    sheet.kernels.length > 0 && kernels(page, sheet),
  ],
};

/**
 * @param {Page} page
 * @param {CompilingSheet} sheet
 */
function bySteps(page, { steps: step, by_step: times }) {
  const kinds = Object.keys(times);
  const phases = step.flatMap((_, index) => kinds.map((kind) => times[kind][index]));
  const colours = kinds.map((kind) => COLOURS[kind]);
  return [
    legend(...kinds.map((kind) => [COLOURS[kind], kind])),
    stepChart(page, { step, phases }, kinds, { height: 180, key: "zoom", colours }).element,
  ];
}

/**
 * @param {Page} page
 * @param {CompilingSheet} sheet
 */
function events(page, { events: rows, left_out: leftOut }) {
  const { file, line } = page.choices;
  const evidence = page.evidence("compilations");
  const isOn = (row, path, number) => row.file === path && String(row.line) === String(number);
  const ofItsKind = rows.filter(({ row }) => evidence?.names.includes(row.kind));
  const onItsLine = ofItsKind.filter(({ row }) => isOn(row, evidence.row.file, evidence.row.line));
  const marked = new Set(
    evidence ? (onItsLine.length ? onItsLine : ofItsKind) : rows.filter(({ row }) => isOn(row, file, line)),
  );
  const when = ({ row: { stage, step } }) =>
    step == null
      ? "outside steps"
      : link(`${stage === page.stage ? "" : `${stage} `}${count(step)}`, () => page.go({ view: "steps", stage, step }));
  return card(
    "Breaks and compilations",
    "in order, of every stage",
    table(
      page,
      evidence ? ofItsKind : rows,
      [
        numbers("Step", ({ row }) => row.step ?? -1, count, { cell: when }),
        words("Kind", "kind"),
        names("Line and reason", ({ row, source }) => `${row.file}:${row.line} ${source} ${row.reason}`, {
          wraps: true,
          cell: ({ row, source }) => [
            row.file && h("p.mono", lineLink(page, row.file, row.line), "  ", source),
            note(row.reason),
          ],
        }),
        words("Cache", "cache"),
        numbers("Eager, a step", ({ row }) => row.eager_us, duration, { help: "What runs outside any graph for it" }),
        numbers("Took", ({ row }) => row.duration_us, duration, { bar: ({ row }) => COLOURS[row.kind] }),
      ],
      { search: rows.length > 12, limit: 20, marked: (each) => marked.has(each) },
    ),
    leftOut > 0 && note(`The ${count(leftOut)} shortest are left out.`),
  );
}

/**
 * @param {Page} page
 * @param {CompilingSheet} sheet
 */
function kernels(page, { kernels: rows }) {
  const passOf = ({ row }) => (row.is_backward ? "backward" : "forward");
  return card(
    "Compiled kernels",
    "a step",
    table(
      page,
      rows,
      [
        names("Layers", ({ row }) => `${row.layers} ${row.operators} ${row.name}`, {
          cell: ({ row }) => [row.layers ?? "(no layer)", note([row.operators, row.name].filter(Boolean).join(" · "))],
        }),
        words("Lines", ({ row }) => row.lines, {
          cell: ({ lines }) => lines.slice(0, 3).map(([file, line]) => [lineLink(page, file, line), " "]),
        }),
        words("Pass", passOf),
        numbers("Time", ({ row }) => row.per_step_us, duration, { bar: passOf }),
        numbers("Share", "share", percent),
      ],
      { id: "kernels", sort: "Time", search: true, limit: 15 },
    ),
  );
}
