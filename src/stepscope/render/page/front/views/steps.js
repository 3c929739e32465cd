// Every step of the run.

import { stepChart } from "../charts/steps.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, known } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, choice, keys, legend, link, note, split, stack, toggle, toolbar } from "../lib/widgets.js";

const SLOWEST = 200;
// The clock also counts these, which lie inside the phases.
const COUNTERS = {
  gc: "garbage collection",
  checkpoint: "checkpoints",
  compile: "compiling",
  queued: "queued for a core",
};
const HELP = { queued: "It is read for several steps at once, and spread over them" };

/** @type {View<StepsSheet>} */
export default {
  title: "Steps",
  order: 20,
  ofRank: true,
  render(page, steps) {
    const chosen = h(".section", { "aria-live": "polite" });
    const chart = stepChart(page, steps, page.phases, {
      height: 320,
      key: "zoom",
      clips: !page.choices.tall,
      stressed: page.phases.find((phase) => phase === page.choices.by),
      onchoose: (index) => fill(chosen, oneStep(page, steps, chart, index)),
    });
    if (page.choices.step) chart.restore(Number(page.choices.step));
    return [
      card(
        "Every step",
        `${count(steps.total)} in all · the dotted line is the median, ${duration(steps.median_us)}`,
        toolbar(
          toggle("Fit the tallest bar", page.choices.tall, (fits) => page.change({ tall: fits })),
          legend(...page.phases.map((phase) => [phase]), ["accent", "traced"]),
        ),
        chart.element,
        keys(
          [["W", "S"], "zoom"],
          [["A", "D"], "pan"],
          [["R"], "reset"],
          [["←", "→"], "choose"],
          [
            [],
            "Pale: warm-up, or disturbed by tracing. ▲: passes the top. Where steps share a bar, it is the slowest.",
          ],
        ),
        steps.stride > 1 &&
          note(
            `This page holds ${count(steps.step.length)} of the steps: the slowest of each ${count(steps.stride)}, and the traced ones.`,
          ),
        chosen,
      ),
      slowest(page, steps, chart),
    ];
  },
};

function oneStep(page, steps, chart, index) {
  const [{ title, remark, parts }, step] = [chart.describe(index), steps.step[index]];
  page.remember({ step });
  const toTimeline =
    steps.traced[index] === 1 && link("Open in the timeline →", () => page.go({ view: "timeline", step }));
  return [toolbar(h("h3", title), note(remark), toTimeline), split(parts, duration)];
}

/**
 * @param {Page} page
 * @param {StepsSheet} steps
 */
function slowest(page, steps, chart) {
  const measures = [
    { key: "step", label: "whole step", of: (index) => steps.duration[index] },
    ...page.phases.map((key, part) => ({
      key,
      label: key,
      of: (index) => steps.phases[index * page.phases.length + part],
    })),
    ...Object.entries(COUNTERS).map(([key, label]) => ({ key, label, of: (index) => steps[key]?.[index] })),
  ].filter(({ of }) => steps.step.some((_, index) => known(of(index))));
  const by = measures.find(({ key }) => key === page.choices.by) ?? measures[0];
  const isEvidence = page.evidence("steps")?.names.includes(by.key);
  // Findings leave out warm-up.
  const counts = (index) => !isEvidence || (steps.kinds[steps.kind[index]] !== "warmup" && by.of(index) > 0);
  const times = Float32Array.from(steps.step, (_, index) => (counts(index) ? by.of(index) || 0 : -1));
  const cutoff = Math.max(0, times.toSorted().at(-SLOWEST) ?? 0);
  const [above, level] = [[], []];
  for (const [index, time] of times.entries()) if (time >= cutoff) (time > cutoff ? above : level).push(index);
  const rows = [...above, ...level].slice(0, SLOWEST).map((index) => ({ index, ...chart.describe(index) }));
  const longest = Math.max(...rows.map(({ index }) => steps.duration[index]));
  const numberOf = ({ index }) => steps.step[index];
  return card(
    "The slowest steps",
    isEvidence && "after warm-up",
    toolbar(
      choice(
        "Slowest by",
        measures.map(({ key, label }) => [key, label]),
        by.key,
        (key) => page.change({ by: key, sort: null }),
      ),
    ),
    table(
      page,
      rows,
      [
        numbers("Step", numberOf, count, {
          cell: (row) => link(count(numberOf(row)), () => chart.reveal(numberOf(row))),
        }),
        names("Phases", () => "", {
          cell: (row) => h(".thin", stack(row.parts, duration, steps.duration[row.index] / longest)),
        }),
        ...measures.map(({ key, label, of }) =>
          numbers(label, ({ index }) => of(index), duration, { help: HELP[key] }),
        ),
        words("Kind", (row) => row.remark || "steady"),
      ],
      { sort: by.label, limit: 10, marked: () => isEvidence },
    ),
  );
}
