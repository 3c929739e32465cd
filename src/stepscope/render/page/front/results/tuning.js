// The result of `tune`: the gain, the changes to make, and then each trial.

import { h } from "../lib/dom.js";
import { counted, duration, known, size } from "../lib/format.js";
import { largest } from "../lib/rows.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, caution, facts, interval, note, spoken, withCode } from "../lib/widgets.js";

const TONES = { faster: "good", slower: "bad", failed: "bad" };

/** @type {View<TuningSheet>} */
export default {
  title: "Tuning",
  order: 10,
  render(page, { gain: [first, ...rest], edits, trials, warnings }) {
    const skipped = trials.filter(({ row }) => row.verdict === "skipped");
    const tried = trials.filter((trial) => !skipped.includes(trial));
    const edit = ({ row, place }) =>
      h(".section", h("p", h("b", row.trial), " ", h("span.where", place)), h("pre", row.code));
    return [
      h(
        "section.card",
        { "aria-label": "Verdict" },
        spoken(first, "p.headline"),
        rest.map((phrase) => spoken(phrase)),
      ),
      warnings.map((warning) => caution(withCode(warning))),
      edits.length > 0 && card("What to change", null, edits.map(edit)),
      tried.length > 0 && card("Trials", "each against the original", trialTable(page, tried)),
      skipped.length > 0 &&
        card("Not tried", null, facts(...skipped.map(({ row }) => [row.name, withCode(row.reason ?? "")]))),
    ];
  },
};

/**
 * @param {Page} page
 * @param {Trial[]} trials
 */
function trialTable(page, trials) {
  // One trial that is many times slower must not flatten the rest.
  const reach = Math.min(
    1,
    1.15 *
      Math.max(
        0.05,
        largest(trials, ({ row }) => Math.max(-row.change_low, row.change_high)),
      ),
  );
  const toned = (text, tone) => h(tone ? `span.${tone}` : "span", text);
  return table(
    page,
    trials,
    [
      names("Trial", ({ row }) => row.name, {
        wraps: true,
        cell: ({ row }) => [row.name, row.reason && note(withCode(row.reason))],
      }),
      words("Verdict", ({ row }) => row.verdict, { cell: ({ row }) => toned(row.verdict, TONES[row.verdict]) }),
      numbers("Step", ({ row }) => row.change, String, { cell: (trial) => trial.change }),
      numbers("Interval", ({ row }) => row.change, String, {
        cell: ({ row }) =>
          known(row.change) &&
          interval([row.change, row.change_low, row.change_high], reach, TONES[row.verdict] ?? "muted"),
      }),
      words("Results", ({ row }) => row.numerics, {
        cell: ({ row }) => toned(row.numerics, row.numerics === "different" && "bad"),
      }),
      numbers("Memory", ({ row }) => row.peak_bytes, size),
      numbers("Set-up", ({ row }) => row.setup_us, duration),
      numbers(
        "Repaid in",
        ({ row }) => row.payback_steps,
        (steps) => (known(steps) ? counted(steps, "step") : duration(null)),
      ),
    ],
    { marked: (trial) => trial.is_best },
  );
}
