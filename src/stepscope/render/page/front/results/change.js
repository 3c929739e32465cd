// The result of `diff` or `race`: the verdict, and what accounts for it.

import { h } from "../lib/dom.js";
import { duration, known, percent, signed } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, caution, interval, legend, note, spoken, stack, withCode } from "../lib/widgets.js";

/** @type {View<ChangeSheet>} */
export default {
  title: "Comparison",
  order: 10,
  render(page, sheet) {
    const eachStep = `for each ${sheet.stage ?? ""} step`;
    return [
      verdict(page, sheet),
      sheet.warnings.map((warning) => caution(withCode(warning))),
      changes(
        page,
        "Layers that changed",
        `for each traced ${sheet.stage} step · by their own work, and not a child's`,
        sheet.changed_layers,
      ),
      Object.entries(sheet.tables).map(([title, rows]) => changes(page, title, eachStep, rows)),
      sheet.other_stages.length > 0 &&
        card(
          "Other stages",
          "nothing above is of these",
          sheet.other_stages.map((each) => h("p", each)),
          note(withCode("`--stage` compares one of them in full.")),
        ),
      changes(page, "The whole job", "for a whole run", sheet.job),
    ];
  },
};

/**
 * @param {Page} page
 * @param {ChangeSheet} sheet
 */
function verdict(page, { verdict: phrase, interval: ends, limit, sides, remarks }) {
  const reach = Math.max(...ends.map(Math.abs), 2 * limit) * 1.15;
  const tone = { good: "good", bad: "bad" }[phrase[0][1]] ?? "muted";
  return h(
    "section.card",
    { "aria-label": "Verdict" },
    spoken(phrase, "p.headline"),
    known(ends[0]) && interval(ends, reach, tone),
    h(
      ".sides",
      sides.map(({ name, sentence, phases }) => [h("", h("b", name), note(sentence)), stack(phases, duration)]),
    ),
    legend(...page.phases.map((phase) => [phase])),
    remarks.map((remark) => note(withCode(remark))),
  );
}

/**
 * @param {Page} page
 * @param {Change[]} rows
 */
function changes(page, title, remark, rows) {
  const bar = (row) => ((row.own_change_us ?? row.change_us) > 0 ? "bad" : "good");
  const isOfLayers = known(rows[0]?.own_change_us);
  const hasModels = new Set(rows.map((row) => row.model).filter(Boolean)).size > 1;
  return (
    rows.length > 0 &&
    card(
      title,
      remark,
      table(
        page,
        rows,
        [
          names("Name", "name"),
          hasModels && words("Model", "model"),
          numbers("Base", "base_us", duration),
          numbers("New", "new_us", duration),
          numbers("Change", "change_us", signed(duration), { bar: !isOfLayers && bar }),
          numbers("Of its own", "own_change_us", signed(duration), { bar, help: "Less that of the layers inside it" }),
          numbers("Relative", "relative", (fraction) => signed(percent)(fraction, 1)),
        ],
        { id: title.toLowerCase().replaceAll(" ", "-"), search: rows.length > 12, limit: 8 },
      ),
    )
  );
}
